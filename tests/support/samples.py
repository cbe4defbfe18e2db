"""Small conversations for tests that are about something else."""

from support import messages

say = messages.user  # for tests in which `user` is an id


def texts(session):
    return [message["content"] for message in session.messages()]


def ids(log):
    return sorted(info.id for info in log.sessions())


def use_everything(log):
    """Every kind of write, enough of them for snapshots, and so a row in every table."""
    chat = log.session("chat", user="alice")
    chat.append({"role": "system", "content": "Be brief."})
    chat.append([say(f"message {number}") for number in range(18)], idempotency_key="first")
    chat.remember({f"fact {number}": number for number in range(17)}, about=2)
    chat.remember({"fact 0": "corrected"})
    chat.forget("fact 1")
    chat.reduce(through=5, summary="Four messages.")
    chat.undo()
    chat.label(title="A title")
    chat.emit("shop.feedback", {"up": True}, about=3)
    chat.claim("approval")
    chat.fork(at=10, id="fork").append(say("another way"))
    chat.fork(id="sandbox", sandbox=True).remember({"mood": "curious"})
    guest = log.session("guest")
    guest.remember({"city": "Oslo"})
    guest.append(say("hello"))
    guest.clear()
    guest.assign("bob")
    log.session("anonymous").append(say("hello"))
    log.remember("alice", {"plan": "free"})


def read_everything(log):
    """What the reads return, without times, so that two stores that were told the same compare equal."""
    seen = {"alice": log.memory("alice"), "bob": log.memory("bob")}
    for info in log.sessions():
        chat = log.session(info.id)
        kinds = [event.kind for event in chat.events()]
        reads = (chat.messages(), chat.window(last=3), chat.memory(), chat.at(1).window(), len(chat.family()))
        seen[info.id] = (info.user, info.version, info.title, kinds, *reads)
    return seen
