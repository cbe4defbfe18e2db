"""The loop behind `convlog chat`: each line is a turn, or one of its own commands."""

import re
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

import msgspec

import convlog
from convlog.assistant import Assistant, Turn
from convlog.cli import views
from convlog.cli.exits import complain
from convlog.cli.output import counted, err, escaped, print_json

_PREFIX = "terminal-"
_SHOWN = 6  # messages, on resuming
_COMMAND = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.IGNORECASE)
_SURVIVED = (convlog.ModelError, convlog.InvalidInputError, convlog.ConflictError, convlog.NotFoundError)
_HELP = """\
/undo         take back your last message and its answer
/retry        ask for the last answer again
/fork [ID]    go on in a fork, and leave this session as it is
/memory       show what is known about you, and where from
/forget NAME  remove a fact
/quit         leave; so does Ctrl-D. Ctrl-C stops an answer"""


def started_here(info: convlog.SessionInfo) -> bool:
    """Whether `convlog chat` started a session. It resumes no other unasked, since that may be an application's."""
    return info.id.startswith(_PREFIX) and not info.archived


def fresh_id() -> str:
    return _PREFIX + secrets.token_hex(6)


class ChatLoop:
    """Reads lines and answers them. With `json`, each turn is printed as a line of JSON."""

    def __init__(self, assistant: Assistant, session: convlog.Session, *, json: bool) -> None:
        self._assistant, self._session, self._json = assistant, session, json
        self._typing = sys.stdin.isatty()
        self._commands: dict[str, Callable[[str], None]] = {
            "undo": self._undo,
            "retry": self._retry,
            "fork": self._fork,
            "memory": self._memory,
            "forget": self._forget,
            "help": lambda _: err.block(_HELP, 2),
        }

    def run(self) -> bool:
        """Talk until the input ends. Returns False if the input was piped and a line failed."""
        self._greet()
        failed = False
        for line in filter(str.strip, self._lines()):
            typed = _COMMAND.fullmatch(line.strip())
            if typed and typed[1].lower() in ("quit", "exit"):
                break
            try:
                if typed is None:
                    self._turn(line)
                else:
                    self._command(typed[1].lower(), typed[2] or "")
            except _SURVIVED as error:
                complain(error)
                failed = True
                if isinstance(error, convlog.ModelError) and self._typing:
                    _note("Type /retry to ask again.")
            except KeyboardInterrupt:
                if not self._typing:
                    raise
                _note("Stopped. What was said so far is kept.")
        return self._typing or not failed

    def _greet(self) -> None:
        earlier = self._session.entries(limit=_SHOWN)
        _note(f"{'Resuming' if earlier else 'Starting'} session {self._session.id}. Type /help for commands.")
        for entry in earlier if self._typing and not self._json else ():
            views.entry(entry)

    def _lines(self) -> Iterator[str]:
        if not self._typing:
            yield from (line.removeprefix("\ufeff").rstrip("\r\n") for line in sys.stdin)
            return
        with suppress(ImportError):  # it gives `input` editing and history, where there is one
            import_module("readline")
        while True:
            try:
                err.line()
                yield input("" if self._json else "you> ")
            except KeyboardInterrupt:
                err.line()
                _note("Type /quit or Ctrl-D to leave.")
            except EOFError:
                return err.line()

    def _command(self, name: str, argument: str) -> None:
        if name not in self._commands:
            raise convlog.InvalidInputError(f"there is no command /{name}, and nothing was sent; type /help")
        if argument and name not in ("fork", "forget"):
            raise convlog.InvalidInputError(f"/{name} takes nothing after it")
        self._commands[name](argument)

    def _turn(self, line: str | None) -> None:
        if self._json:
            turn = self._assistant.turn(self._session, line)
            return self._print({"session": self._session.id, **msgspec.structs.asdict(turn)})
        begun = False

        def show(piece: str) -> None:
            nonlocal begun
            begun = True
            lines = piece.replace("\r", "").expandtabs(4).split("\n")
            sys.stdout.write("\n".join(map(escaped, lines)))
            sys.stdout.flush()

        try:
            turn = self._assistant.turn(self._session, line, on_text=show)
        finally:
            if begun:
                print(flush=True)
        return _report(turn)

    def _undo(self, _argument: str) -> None:
        """Retract the last turn, and name the facts that went with it."""
        before = self._session.memory()
        undone = self._retract(question=True)
        if not undone:
            return _note("There is nothing to undo.")
        _note(f"Took back {counted(len(undone), 'message')}.")
        after = self._session.memory()
        for name in (name for name, value in before.items() if after.get(name) != value):
            _note(f"Your {name} is {'as it was before' if name in after else 'no longer remembered'}.")
        return None

    def _retry(self, _argument: str) -> None:
        self._retract(question=False)
        self._turn(None)

    def _retract(self, question: bool) -> list[convlog.Entry]:
        """Retract all after the user's last message, and with `question` that message too. Returns their entries."""
        undone = []
        while last := self._session.entries(limit=1):
            role = convlog.read_message(last[0].message).role
            if role in ("system", "developer") or (role == "user" and not question):
                break
            self._session.undo(actor=self._session.user)
            undone.append(last[0])
            if role == "user":
                break
        return undone

    def _fork(self, id: str) -> None:
        parent = self._session
        self._session = parent.fork(id=id or fresh_id(), actor=parent.user)
        _note(f"Now in session {self._session.id}, a fork of {parent.id}.")

    def _memory(self, _argument: str) -> None:
        facts = self._session.facts()
        if self._json:
            return self._print(facts)
        return views.facts(facts.values()) if facts else _note("Nothing is known about you yet.")

    def _forget(self, name: str) -> None:
        if name not in self._session.memory():
            raise convlog.NotFoundError(f"no fact is named {name!r}; /memory lists them")
        self._session.forget(name, actor=self._session.user)
        _note(f"Forgot {name}.")

    @staticmethod
    def _print(value: Any) -> None:
        print_json(value)
        sys.stdout.flush()


def _report(turn: Turn) -> None:
    for name, value in turn.learned.remembered.items():
        _note(f"Remembered {name} = {views.compact(value)}")
    for name in turn.learned.forgotten:
        _note(f"Forgot {name}.")
    if turn.learned.error:
        _note(f"Nothing was learned from that: {turn.learned.error}")
    if turn.summarised.error:
        _note(f"No summary was written: {turn.summarised.error}")
    elif turn.summarised.version:
        _note("Older messages were summarised.")


def _note(text: str) -> None:
    sys.stdout.flush()
    err.line((text, "dim"))
