"""Whoever has a dump from before a key change, and its key, can neither read nor forge what comes after it."""

import pytest

import convlog
from convlog import Conversation
from convlog.importing import branches
from convlog.sealing.keys import Key
from lib.intruder import contents, intrude, stream_of
from support.samples import say

NEW = "22" * 32
KEYS = {
    "streams": ("tenant", "stream"),
    "names": ("tenant", "stream"),
    "events": ("tenant", "stream", "version"),
    "snapshots": ("tenant", "stream", "fold", "version"),
    "marks": ("tenant", "scope", "name"),
}


@pytest.fixture
def key(url):
    """One store gets its first key, and the other its second."""
    return None if url.startswith("sqlite") else "11" * 32


def prepare(log):
    chat = log.session("chat", user="alice")
    chat.append([say("card 4111"), say("hello")], idempotency_key="early")
    chat.remember({"plan": "free"})
    log.create_token("bot")
    return chat


def dumped(url, folder):
    """A store of the holder's own, with the rows that this one has now."""
    convlog.migrate(copy := f"sqlite:///{folder}/dump.db")
    rows = contents(url)
    with intrude(copy) as intruder:
        for table in ("store", "tenants", *KEYS):
            for row in rows[table]:
                intruder.insert(table, row)
    return copy


def remove(intruder, table, row):
    where = " AND ".join(f"{column} = ?" for column in KEYS[table])
    intruder.sql(f"DELETE FROM {table} WHERE {where}", *map(row.get, KEYS[table]))


def transplant(before, after, url, tenant):
    """Repeat in a store each change that was made to a tenant's rows in the dump."""
    with intrude(url) as intruder:
        for table in KEYS:
            old, new = ([row for row in rows[table] if row["tenant"] == tenant] for rows in (before, after))
            for row in (row for row in old + new if (row in old) != (row in new)):
                remove(intruder, table, row)
                if row in new:
                    intruder.insert(table, row | ({"position": row["position"] + 10**6} if "body" in row else {}))


def test_no_old_secret_opens_a_later_value_or_confirms_a_guess(log, url, key, tmp_path):
    chat, signer = prepare(log), convlog.generate_signing_key()
    with convlog.open(dumped(url, tmp_path), key=key) as holder:
        before, tenant = contents(url), holder._ref.find()
        streams = tenant.streams(row["stream"] for row in before["streams"])
        secrets = [Key(bytes.fromhex(key or "00" * 32)), holder._database.ring().key, tenant.key]
        secrets += [stream.key for stream in streams.values()]
        old = streams[stream_of(chat)]
        guesses = {tenant.hashed("session", "later"), tenant.hashed("user", "later"), branches.marker(tenant, "later")}
        guesses |= {holder._database.ring().hashed_tenant("later"), old.key_hash("shop.cart", "later", 9)}
        guesses |= {old.reserved_name(purpose, "later") for purpose in ("idempotency", "claim", "approval-requested")}

    def readable(rows):
        sealed = [row["body"][1:] for row in rows["events"]] + [rows["store"][0]["secret"][1:]]
        sealed += [row["sealed"] for table in ("tenants", "names", "snapshots") for row in rows[table]]
        plain = b"".join(secret.peek(value) for secret in secrets for value in sealed)
        return {text for text in (b"hello", b"alice", b"later", tenant_secret) if text in plain}

    tenant_secret = secrets[2].secret
    assert readable(before) == {b"hello", b"alice", tenant_secret}
    log.change_key(NEW)
    log.import_conversations([Conversation([say("later")], id="later", user="later")])
    log.for_tenant("later").session("later").append(say("later"))
    chat.append([say("later")] * 20, idempotency_key="later")
    chat.remember({f"later {number}": "later" for number in range(20)})
    chat.claim("later")
    chat.request_approval("later", {}, id="later")
    chat.emit("shop.cart", "later", key="later")
    chat.fork().append(say("later"))
    log.create_token("later")
    receipt = log.redact("hello", user="alice").receipt
    log.checkpoint(signer.private)
    after = contents(url)
    assert readable(after) == {b"alice"}  # in the events from before the change
    stored = {value for table in after for row in after[table] for value in row.values()}
    assert not guesses & (stored | {value[:16] for value in stored if isinstance(value, bytes)})
    with intrude(url) as intruder:
        [tile] = intruder.rows("tiles")
    assert log._ref.find().key.peek(tile["sealed"])[:2] == b"\x95\x00" != secrets[2].peek(tile["sealed"])[:2]
    with convlog.open(f"sqlite:///{tmp_path}/dump.db", key=key) as holder, pytest.raises(convlog.InvalidInputError):
        holder.reapply(receipt)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_erasure_destroys_every_secret_that_a_stream_has_had(log, url):
    chat = prepare(log)
    log.change_key(NEW)
    chat.append(say("later"))
    stream = chat._ref.require().stream
    secrets = [stream.key.secret, *(era.key.secret for era in stream.eras)]

    def stored():
        plain = b"".join(log._ref.find().key.peek(row["sealed"]) for row in contents(url)["names"])
        return [secret in plain for secret in secrets]

    assert stored() == [True, True]
    log.erase(session="chat")
    assert stored() == [False, False]


def messages(log):
    return log.session("chat").messages()


# What the holder does in the dump, and the read that must refuse it.
FORGERIES = {
    "an event": (lambda log: log.session("chat").append(say("forged")), messages),
    "a fact": (lambda log: log.remember("alice", {"plan": "paid"}), lambda log: log.memory("alice")),
    "a session": (lambda log: log.session("new").append(say("forged")), lambda log: list(log.sessions())),
    "a fork": (lambda log: log.session("chat").fork(), lambda log: log.session("chat").family()),
    "a token": (lambda log: log.create_token("forged", "admin"), lambda log: log.tokens()),
    "a hold": (lambda log: log.hold(user="alice"), lambda log: log.holds()),
    "a redaction": (lambda log: log.redact("4111", user="alice"), messages),
    "an erasure": (lambda log: log.erase(session="chat"), lambda log: log.memory("alice")),
}


def test_what_is_written_in_the_dump_is_refused_in_the_store(log, open_log, url, key, tmp_path):
    for name in FORGERIES:
        prepare(log.for_tenant(name))
    before = contents(dump := dumped(url, tmp_path))
    with convlog.open(dump, key=key) as holder:
        for name, (forge, _) in FORGERIES.items():
            forge(holder.for_tenant(name))
        holder.for_tenant("a tenant").session("chat").append(say("forged"))
    log.change_key(NEW)
    after, reader = contents(dump), open_log(key=NEW)
    for name, (_, read) in FORGERIES.items():
        tenant = reader.for_tenant(name)
        assert tenant.verify().ok
        transplant(before, after, url, tenant._ref.find().id)
        tenant._database.cache.clear()
        with pytest.raises(convlog.TamperedError):
            read(tenant)
        assert not tenant.verify().ok, name
    known = {row["tenant"] for row in before["tenants"]}
    with intrude(url) as intruder:
        [forged] = [row for row in after["tenants"] if row["tenant"] not in known]
        intruder.insert("tenants", forged)
    transplant(before, after, url, forged["tenant"])
    assert not reader.for_tenant("a tenant").verify().ok
    with pytest.raises(convlog.TamperedError):
        reader.tenants()


@pytest.mark.parametrize("table", ["events", "snapshots", "names"])
def test_one_old_style_row_is_refused_where_all_else_is_genuine(sqlite_url, tmp_path, table):
    with convlog.open(sqlite_url) as log:
        prepare(log).append([say("more")] * 20)
        before = contents(dump := dumped(sqlite_url, tmp_path))
        with convlog.open(dump) as holder:
            holder.redact("4111", user="alice")
        log.change_key(NEW)
        id = stream_of(log.session("chat"))
    rows = [row for row in (contents(dump) if table == "events" else before)[table] if row["stream"] == id]
    row = next(row for row in rows if table != "events" or row["body"][:1] == b"\x01")
    with intrude(sqlite_url) as intruder:
        remove(intruder, table, row)
        intruder.insert(table, row)
    with convlog.open(sqlite_url, key=NEW) as log:
        with pytest.raises(convlog.TamperedError):
            [log.session(info.id).messages() for info in log.sessions()]
        assert not log.verify().ok


def test_an_old_event_cannot_be_turned_into_a_later_fact(sqlite_url, tmp_path):
    with convlog.open(sqlite_url) as log:
        chat = prepare(log)
        with convlog.open(dump := dumped(sqlite_url, tmp_path)) as holder:
            holder.session("chat").remember({"plan": "paid"})
        chat.append([say("overwritten"), say("last")])
        log.change_key(NEW)
    [fact] = [row for row in contents(dump)["events"] if row["revision"] == 2]
    with intrude(sqlite_url) as intruder:
        remove(intruder, "events", fact)
        intruder.insert("events", fact)
        intruder.sql("UPDATE streams SET revision = 2, revision_link = ? WHERE stream = ?", fact["link"], fact["owner"])
    with convlog.open(sqlite_url, key=NEW) as log, pytest.raises(convlog.TamperedError, match="retired"):
        log.memory("alice")


def test_the_old_store_row_is_refused_when_it_is_put_back(log, open_log, url, key):
    prepare(log)
    [old] = contents(url)["store"]
    log.change_key(NEW)
    with intrude(url) as intruder:
        intruder.sql("UPDATE store SET secret = ?, key_id = ?", old["secret"], old["key_id"])
    before = contents(url)
    with pytest.raises(convlog.WrongKeyError):
        open_log(key=NEW)
    with pytest.raises(convlog.TamperedError):
        open_log(key=[key, NEW]).session("chat").append(say("for the holder to read"))
    with pytest.raises(convlog.TamperedError):
        log.for_tenant("new").session("chat").append(say("hello"))
    assert not log.verify().ok and not open_log(key=[key, NEW]).verify().ok
    assert contents(url) == before
