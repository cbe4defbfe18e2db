"""The processes that append, set facts and fork."""

from benchmarks.harness import text
from faults.journal import Operation, secret_of
from faults.workers import Worker

_USERS_AT_ONCE = 3


class Writer(Worker):
    """All writers use the same few sessions at a time, so they race each other, and the eraser."""

    fork: Operation | None = None  # its newest

    def plan(self, last: Operation | None) -> Operation | None:
        if self.board.stopping.value:
            return None
        chance, id = self.chance, next(self.ids)
        user = f"[user-{self.oldest_user + chance.randrange(_USERS_AT_ONCE)}]"
        session, kind = f"{user}-{chance.randrange(3)}", chance.random()
        if last and last.kind == "fork" and last.outcome == "acknowledged":
            self.fork = last
        if last and last.kind == "append" and chance.random() < 0.6:  # as in a conversation, it often stays
            user, session = last.user, last.session
        elif chance.random() < 0.05:
            user, session = "[regular]", "long"
        elif self.fork and chance.random() < 0.1:
            user, session = self.fork.user, self.fork.session
        if kind < 0.02:
            return Operation("fork", id, user, f"fork-{id}", parent=session)
        if kind < 0.06:
            return Operation("remember", id, user, session, [f"<{id}.0>"])
        length = 20_000 if chance.random() < 0.005 else 100
        texts = [f"<{id}.{part}> {text(length, chance)}" for part in range(chance.choice([1, 1, 2, 3]))]
        if chance.random() < 0.2:
            texts[-1] += f" {secret_of(user)}"
        return Operation("append", id, user, session, texts, keyed=chance.random() < 0.5)

    def perform(self, operation: Operation) -> None:
        chat = self.log.session(operation.parent or operation.session, user=operation.user)
        if operation.kind == "fork":
            operation.version = self.chance.randint(0, chat.version)
            chat.fork(at=operation.version, id=operation.session)
        elif operation.kind == "remember":
            operation.version = chat.remember({self.chance.choice(["city", "seat", "meal"]): operation.texts[0]})
        else:
            messages = [{"role": "user", "content": content} for content in operation.texts]
            operation.version = chat.append(messages, idempotency_key=operation.id if operation.keyed else None)
