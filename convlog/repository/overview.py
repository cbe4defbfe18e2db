"""A fold of the administrative record that finds the entries which later entries qualify. It holds only numbers."""

import msgspec

from convlog.domain.events import Administered, Event

VERIFY, DAMAGE, EXPORT_FAILED = "verify", "damage", "export-failed"
BEGAN = "began"  # in the `meta` of a verification, the record's last entry when it began
FIRST_DONE = "first"  # in the `meta` of an entry that repeats a receipt, the receipt's time

_REWRITING = ("erase", "expire", "reapply", "redact", "change-key")


class Overview(msgspec.Struct):
    verified: int = 0  # the verification that began last
    began: int = 0
    damage: list[int] = []  # the damage that was met since it began
    rewritten: int = 0  # the last entry that rewrote stored rows
    failed_exports: list[int] = []
    ended: int = 0  # the last entry of an erased tenant, whose name a later tenant may have taken
    ended_micros: int = 0


def evolve(state: Overview, event: Event) -> Overview:
    if not isinstance(event, Administered):
        return state
    meta = event.meta or {}
    if meta.get("tenant") and (micros := meta.get(FIRST_DONE, event.micros)) > state.ended_micros:
        return Overview(0, event.version, [], 0, state.failed_exports, event.version, micros)
    if event.action == "revoke-token" and state.ended and event.version == state.ended + 1:
        state.ended = event.version  # a tenant's erasure ends by revoking its tokens
    elif event.action == VERIFY and meta[BEGAN] >= state.began:
        state.verified, state.began = event.version, meta[BEGAN]
        state.damage = [number for number in state.damage if number > state.began]
    elif event.action == DAMAGE:
        state.damage.append(event.version)
    elif event.action == EXPORT_FAILED:
        state.failed_exports.append(event.data["entry"])
    elif event.action in _REWRITING:
        state.rewritten = event.version
    return state
