"""Makes the frozen stores of a new format: `PYTHONPATH=scripts:tests python tests/frozen/freezing.py FOLDER`.

The stores of a released format are never made again. They are what every later version must open.
"""

import gzip
import io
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


def fill_since_format_1(log):
    """What format 2 added. Stores of format 1 hold only what `fill` writes."""
    chat = log.session("edited", user="dora")
    typo = chat.append(say("I live in Lyno."))
    chat.remember({"city": "Lyno"}, about=typo)
    branch = chat.fork(before=typo, id="edited again")
    kept, dropped = branch.append(say("I live in Lyon.")), branch.append(say("Really."))
    branch.append(say("Write to dora@example.com."))
    branch.replace(kept, say("I live in Lyon, France."))
    branch.remove(dropped)
    branch.switch()
    branch.emit("shop.cart", {"items": 2}, key="cart")
    branch.request_approval("mail", {"to": "dora@example.com"}, id="masked")
    branch.approve("masked", actor="supervisor")
    with Model() as model:
        reply = branch.record(model.client()).chat.completions.create(model="m", messages=branch.messages())
        branch.append(reply.choices[0].message, actor="app")
        branch.feedback(branch.entries()[-1].version, 1, comment="Good")
        log.experiment(model.client(), name="trial", user="dora", instructions="Be brief.")
        spender = log.session("spender", user="emil")
        spender.record(model.client()).chat.completions.create(model="m", messages=[say("Hello")])
    log.erase(user="emil")
    (deleted := log.session("deleted", user="dora")).append(say("Never mind."))
    deleted.delete()
    log.create_token("limited", user="dora")
    log.catch_up("search")


def read_since_format_1(log):
    branch = log.session("edited again")
    return {
        "conversations": [[row.id, row.current, row.title] for row in log.conversations(user="dora")],
        "memory": log.memory("dora"),
        "latest": branch.latest("shop.cart", "cart").data,
        "feedback": [[each.score, each.comment] for each in log.feedback()],
        "usage": [[each.model, each.calls, str(each.cost)] for each in log.usage(by=["model"])],
        "experiment": [[case.status, case.after.text] for case in log.experiment_report("trial").cases],
        "search": [[hit.session, hit.version] for hit in log.search("France", user="dora")],
        "tokens": [[token.name, token.user] for token in log.tokens()],
    }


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
    """A keyed store gets its key by a change, so that it holds events under two secrets."""
    signer, first_key = convlog.generate_signing_key(), key and convlog.generate_key()
    with convlog.open(url, key=first_key) as log:
        fill(log)
        if key:
            log.change_key(key)
    with convlog.open(url, key=key, mask=["email"], prices={"m": {"input": 1, "output": 2}}) as log:
        fill_since_format_1(log)
        log.export_evidence(evidence := io.BytesIO(), user="dora", signing_key=signer.private)
        expected = {"token": log.create_token("bot"), "receipt": log.receipt(), "read": read(log)}
        expected |= {"checkpoint": log.checkpoint(signer.private).note, "public_key": signer.public}
        expected |= {"since_format_1": read_since_format_1(log)}
    if stem.name == "sqlite-keyed":
        stem.with_suffix(".html.gz").write_bytes(gzip.compress(evidence.getvalue()))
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
