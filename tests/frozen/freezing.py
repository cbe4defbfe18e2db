"""Makes the frozen stores of a new format: `PYTHONPATH=scripts:tests python tests/frozen/freezing.py FOLDER`.

The stores of a released format are never made again. They are what every later version must open.
"""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import convlog
from convlog import Conversation, SourceMessage
from lib.cluster import Cluster, bin_folder
from lib.model import Model
from support.samples import say, use_everything

KEYS = {"keyed": "0123456789abcdef" * 4, "unkeyed": None}
FILES = {"sqlite": "db.gz", "postgres": "sql.gz"}


def fill(log):
    use_everything(log)
    chat = log.session("chat")
    chat.append(say("My card is 4111 1111, 你好\0"), {"role": "assistant", "content": "Noted. " * 200})
    chat.request_approval("refund", {"amount": 5}, id="approval-1")
    chat.approve("approval-1", actor="supervisor")
    chat.finish_tool(chat.start_tool("refund", {"amount": 5}, approval="approval-1"), "done")
    with Model() as model:
        for name in ("chat", "fork"):
            session = log.session(name)
            client = session.record(model.client())
            reply = client.chat.completions.create(model="m", messages=[*session.window(last=4), say("And then?")])
        session.append(reply.choices[0].message, meta={"copy": True})
    log.session("gone", user="alice").remember({"plan": "paid"})
    log.session("gone too", user="carol").append(say("Forget me."))
    chat.claim("card 4111 1111")
    chat.request_approval("charge", {}, id="charge 4111 1111")
    chat.approve("charge 4111 1111", actor="supervisor")
    (fork := chat.fork(id="gone fork")).claim("in an erased fork")
    fork.start_tool("charge", {}, approval="charge 4111 1111")
    log.import_conversations(sources())
    log.catch_up("audit")
    log.erase(session="gone fork")
    log.redact("4111 1111", user="alice")
    log.erase(session="gone")
    log.erase(session="imported and gone")
    log.erase(user="carol")
    log.hold(user="bob", reason="A dispute")
    (tenant := log.for_tenant("gone")).session("chat").append(say("Forget us."))
    tenant.erase(tenant="gone")


def sources():
    """A later import must know each again: by its id, by its content, and by the ids of its messages."""
    tree = [SourceMessage(say(id), id=id, parent=parent) for id, parent in [("a", None), ("b", "a"), ("c", "a")]]
    return [
        Conversation(tree, id="imported", fields={"tools": []}),
        Conversation([say("No id.")]),
        Conversation([say("Forget this.")], id="imported and gone"),
    ]


def read(log):
    """What the log holds, as plain JSON. It names its fields, so that later versions may add others."""
    seen = {user: log.memory(user) for user in ("alice", "bob", "carol")}
    for info in log.sessions():
        chat = log.session(info.id)
        seen[f"session {info.id}"] = {
            "listing": [info.user, info.version, info.title, info.parent, info.sandbox],
            "events": [[event.version, event.kind, event.time.isoformat(), event.actor] for event in chat.events()],
            "messages": chat.messages(),
            "window": chat.window(last=3),
            "memory": chat.memory(),
            "calls": [[call.request.decode(), call.exact] for call in chat.calls()],
            "approvals": [[approval.id, approval.status] for approval in chat.approvals()],
        }
    seen["actions"] = [[action.action, action.user, action.reason] for action in log.actions()]
    return seen


def freeze(url, key, stem):
    signer = convlog.generate_signing_key()
    with convlog.open(url, key=key) as log:
        fill(log)
        expected = {"token": log.create_token("bot"), "receipt": log.receipt(), "read": read(log)}
        expected |= {"checkpoint": log.checkpoint(signer.private).note, "public_key": signer.public}
    if url.startswith("sqlite"):
        suffix, data = FILES["sqlite"], Path(url.removeprefix("sqlite:///")).read_bytes()
    else:
        suffix, data = FILES["postgres"], subprocess.check_output([bin_folder() / "pg_dump", "--no-owner", url])
    Path(f"{stem}.{suffix}").write_bytes(gzip.compress(data))
    Path(f"{stem}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with Cluster() as cluster, tempfile.TemporaryDirectory() as scratch:
        for name, key in KEYS.items():
            freeze(f"sqlite:///{scratch}/{name}.db", key, Path(sys.argv[1], f"sqlite-{name}"))
            freeze(cluster.new_database(), key, Path(sys.argv[1], f"postgres-{name}"))
