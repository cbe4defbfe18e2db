"""Checks a file of evidence as docs/reference/evidence-format.md says, without convlog.

It needs the `cryptography` package.
Usage: python verify_evidence.py FILE PUBLIC_KEY
"""

import json
import re
import struct
import sys
from base64 import b64decode
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def require(holds, problem):
    if not holds:
        raise ValueError(problem)


def climb(index, last, node, proof):
    """The root above a node, and that of the tree that ends with it. `last` is the last index on its level."""
    before = node
    for sibling in map(b64decode, proof):
        require(last > 0, "a proof is too long")
        while index == last and index % 2 == 0:
            index, last = index // 2, last // 2
        node = sha256(b"\1" + (sibling + node if index % 2 else node + sibling)).digest()
        before = sha256(b"\1" + sibling + before).digest() if index % 2 else before
        index, last = index // 2, last // 2
    require(last == 0, "a proof is too short")
    return node, before


def check_chain(chain, events, size, root, earlier):
    """`earlier` has, for each chain so far, the links that a fork may continue from, by version."""
    link, count, proved, names, user, masked, links = bytes(32), 0, False, {}, None, {}, {}
    if "continues" in chain:
        index, base = chain["continues"]
        require(0 <= index < len(earlier) and base in earlier[index], "it continues an event that is not there")
        link, count = earlier[index][base], base + 1
    for event in events:
        header, digest = b64decode(event["header"]), b64decode(event["digest"])
        (stream, version), kind = struct.unpack_from(">qi", header, 9), header[47:].decode()
        previous = b64decode(event["previous"]) if "previous" in event else link
        require(len(previous) == len(digest) == 32, "a hash has the wrong length")
        own = sha256(previous + header + digest).digest()
        if "leaf" in event:
            top, _ = climb(event["leaf"], size - 1, sha256(b"\0" + own).digest(), event.get("proof", []))
            require(0 <= event["leaf"] < size and top == root, f"version {version} is not in the checkpoint")
        if "previous" in event:
            require(kind == "redacted" and "leaf" in event, "an event outside the chain is not proved")
        else:
            require(version == count, f"version {count} is missing")
            link, count, proved, writer = own, count + 1, "leaf" in event, stream
            links[version] = own
        if "payload" not in event:
            outside = not chain["first"] <= version <= chain["last"]
            require(outside and kind not in ("started", "forked", "assigned", "redacted"), f"{version} is withheld")
            continue
        salt, payload = b64decode(event["salt"]), b64decode(event["payload"])
        require(len(salt) == 16, "a salt has the wrong length")
        fields, found = json.loads(payload), sha256(salt + payload).digest()
        if found != digest:
            masked[stream, version] = found
        if kind in ("started", "forked"):
            names[stream] = fields["id"]
        if kind in ("started", "forked", "assigned"):
            user = fields.get("user")
        for at, stand_in in fields.get("digests", {}).items() if kind == "redacted" else ():
            if masked.get((stream, int(at))) == b64decode(stand_in):
                del masked[stream, int(at)]
    require(proved and 0 <= chain["first"] <= chain["last"] < count <= chain["end"] + 1, "the range is not proved")
    require((names[writer], user) == (chain["id"], chain.get("user")), "the events are another session's")
    require(not masked, "an event does not match its digest, and no redaction accounts for that")
    earlier.append(links if (chain["first"], chain["last"]) == (0, chain["end"]) else {})
    require(chain.get("deleted") in (None, f"{writer:016x}"), "the opaque id is another session's")
    return (
        f"{chain.get('deleted', chain['id'])!r}: versions {chain['first']} to {chain['last']}, of 0 to {chain['end']}"
    )


def verify(data, public_key):
    name, key_id, key = public_key.strip().split("+", 2)
    key_id, key = bytes.fromhex(key_id), Ed25519PublicKey.from_public_bytes(b64decode(key)[1:])
    page, trailer = data[:-216], re.fullmatch(rb"<!--signed ([0-9a-f]{64}) ([0-9a-f]{136})-->\n", data[-216:])
    require(trailer and trailer[1].decode() == sha256(page).hexdigest(), "it was changed after it was signed")
    signature = bytes.fromhex(trailer[2].decode())
    require(signature[:4] == key_id, "another key signed it")
    key.verify(signature[4:], b"convlog evidence %d %s\n" % (len(page), trailer[1]))

    opening, *records = [json.loads(line[12:-3]) for line in page.split(b"\n") if line.startswith(b"<!--convlog ")]
    format = 2 if any("continues" in record for record in records) else 1
    require((opening["type"], opening["format"]) == ("evidence", format), "its format is unknown")
    text, _, lines = opening["checkpoint"].rpartition("\n\n")
    signatures = [b64decode(line.split(" ")[2]) for line in lines.split("\n") if line.startswith(f"— {name} ")]
    key.verify(next(found[4:] for found in signatures if found[:4] == key_id), f"{text}\n".encode())
    size, root = int(text.split("\n")[1]), b64decode(text.split("\n")[2])

    if earlier := opening.get("earlier"):
        old, old_root = earlier["size"], b64decode(earlier["root"])
        require(0 < old <= size, "the earlier checkpoint is not earlier")
        level = (old & -old).bit_length() - 1 if old < size else size.bit_length()
        start, *proof = [earlier["root"]] * (old <= 1 << level) + earlier["proof"]
        roots = climb((old - 1) >> level, (size - 1) >> level, b64decode(start), proof)
        require(roots == (root, old_root), "the checkpoint does not extend the earlier one")

    starts = [index for index, record in enumerate(records) if record["type"] == "chain"]
    require(starts[:1] == [0], "it holds no chain")
    require(all(opening.get("user") in (None, records[at].get("user")) for at in starts), "a session is another user's")
    spans, checked = zip(starts, [*starts[1:], len(records)], strict=True), []
    return [check_chain(records[start], records[start + 1 : end], size, root, checked) for start, end in spans]


if __name__ == "__main__":
    try:
        with open(sys.argv[1], "rb") as file:
            print(*verify(file.read(), sys.argv[2]), "OK", sep="\n")
    except (ValueError, LookupError, TypeError, StopIteration, InvalidSignature, struct.error) as error:
        sys.exit(f"Refused: {error!r}")
