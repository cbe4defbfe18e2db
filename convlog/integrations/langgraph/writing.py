"""Writes one step, with its new messages and its changes to the transcript, in one commit."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint

import convlog
from convlog import commands
from convlog.integrations._shared import answers
from convlog.integrations._shared.tagged import Fields
from convlog.integrations.langgraph import lists, messages, transcript, values
from convlog.integrations.langgraph.messages import Stored
from convlog.integrations.langgraph.steps import CHECKPOINT, KIND, METADATA, ROOT, Name, Step, event_data
from convlog.integrations.langgraph.thread import Thread, key_of

_TRIES = 64
_JSON = (str, int, float, dict, list, type(None))
_SCALARS = (str, int, float, bool, type(None))
_ROUTING = ("branch:", "join:", "__error_source_node__")  # the channels whose values are the names of nodes

CallOf = Callable[[Stored, Any], int | None]  # takes a new message as it is stored, and as the graph gave it


def commit(
    thread: Thread, call_of: CallOf, fill: Callable[["Draft"], None], read_at: int | None = None
) -> list[Stored]:
    """Store what `fill` puts in a draft, and return the new messages. Try again if another process came first."""
    rebuild, attempt = False, 0
    while True:
        attempt += 1
        if not thread.loaded:
            thread.refresh()
        fill(draft := Draft(thread, call_of, rebuild, read_at))
        last = thread.index.last
        try:
            return draft.send()
        except (convlog.ConflictError, convlog.NotFoundError):
            thread.refresh()
            if attempt == _TRIES or (rebuild and thread.index.last == last):
                raise
            rebuild = thread.index.last == last  # then the application took out a message that this write changes


class Draft:
    """A step in the making. Its new messages have the versions -1, -2 and so on until they are stored."""

    def __init__(self, thread: Thread, call_of: CallOf, rebuild: bool, read_at: int | None) -> None:
        self._thread, self._call_of, self._rebuild = thread, call_of, rebuild
        self._read_at = read_at
        self._packer = values.Packer(thread.serde, self._refer, thread.transcript_channel)
        self._fields: dict[str, Any] = {}
        self._said: list[Any] = []
        self._lists: list[list[int]] = []
        self._new: list[Stored] = []
        self._commands: list[commands.Command[Any]] = []
        self._key: str | None = None
        self._floor: int | None = None

    def checkpoint(
        self,
        name: Name,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        changed: Collection[str],
    ) -> None:
        """`changed` names the channels that differ from the parent's."""
        channel = self._thread.transcript_channel
        thread, fields, given = self._thread, self._fields, dict(checkpoint["channel_values"])
        parent = thread.find((name[0], parent_id)) if parent_id else None
        thread.newest(name[0])
        is_newest = thread.index.is_newest(name)
        before = parent.fields["checkpoint"]["channel_versions"] if parent else {}
        same = {key for key, now in checkpoint["channel_versions"].items() if before.get(key) == now} - set(changed)
        kept = {key: version for key, version in thread.sources(parent).items() if key in same} if parent else {}
        self._name(name)
        if name[0] == ROOT:
            self._follow(parent, given, channel, unchanged=channel in same, show=is_newest)
        own = {key: self._channel(key, value) for key, value in given.items() if key not in kept}
        fields["checkpoint"], other_fields = _divided(checkpoint, CHECKPOINT, "id", "channel_values")
        fields["metadata"], other_metadata = _divided(metadata, METADATA)
        if parent and other_metadata and _are_same_scalars(other_metadata, thread.other_metadata(parent)):
            fields["metadata_at"], other_metadata = parent.metadata_at, Fields()
        start = min((write.step.version for write in thread.index.pending(name)), default=None)
        others = {"other_fields": other_fields, "other_metadata": other_metadata}
        optional = {"parent": parent_id, "start": start, "values": own, "kept": kept}
        fields |= {key: value for key, value in optional.items() if value}
        fields |= {key: self._value(value) for key, value in others.items() if value}
        if is_newest and name[0] == ROOT:
            early = (version for other, version in thread.index.early.items() if other[1] > name[1])
            self._floor = min([*early, *filter(None, [start])], default=-1)
        elif is_newest:
            self._key = key_of(name[0])

    def writes(self, name: Name, writes: Sequence[tuple[str, Any]], task: str, path: str) -> None:
        """A write that is already stored stays as it is, unless it is an error, an interrupt or the like."""
        index = self._thread.index
        if name not in index.checkpoints and not index.is_newest(name):
            self._thread.find(name)
        stored = self._thread.index.writes.get(name, {})
        numbered = ((WRITES_IDX_MAP.get(channel, at), channel, value) for at, (channel, value) in enumerate(writes))
        new = [
            [at, channel, self._channel(channel, value)]
            for at, channel, value in numbered
            if at < 0 or (task, at) not in stored
        ]
        if new:
            self._name(name)
            self._fields |= {"task": task, "path": path, "writes": new}

    def drop(self, is_dropped: Callable[[Step], bool]) -> None:
        """Hide checkpoints from LangGraph. The transcript becomes that of the newest one left."""
        thread = self._thread
        thread.reach(0)
        standing = list(thread.index.standing())
        if not (dropped := {step.version for step in standing if is_dropped(step)}):
            return
        left = (step for step in standing if step.name[0] == ROOT and step.version not in dropped)
        newest = max(left, key=lambda step: step.name, default=None)
        self._fields["dropped"], self._floor = sorted(dropped), newest.start if newest else 0
        self._set_messages(thread.stored(newest and newest.messages), show=True)

    def send(self) -> list[Stored]:
        thread, index, fields = self._thread, self._thread.index, self._fields
        if not fields:
            return []
        if self._floor is None:
            self._floor = thread.step(index.last).fields.get("floor", index.last) if index.last else 0
        if self._floor >= 0:  # otherwise a reader starts at this step
            fields["floor"] = self._floor
        if self._lists:
            fields["lists"] = [
                lists.encode(each, thread.holders.get(each[len(each) // 2]) if each else None) for each in self._lists
            ]
        if self._new:
            fields["new"] = len(self._new)
        data = event_data(fields, self._said)
        emit = thread.chat.masked(commands.emit(KIND, data, key=self._key, protocol=["step"], expect=index.last))
        version = thread.chat.write(*self._commands, emit)
        for stored, its_version in zip(self._new, range(version - len(self._new), version), strict=True):
            stored.version, stored.place = its_version, its_version if stored.place < 0 else stored.place
            thread.remember(stored)
        thread.add(Step.of(version, emit.drafts[0].data))
        for at in range(len(self._lists)):
            thread.versions((version, at))
        return self._new

    def _name(self, name: Name) -> None:
        self._fields |= {"id": name[1]} if name[0] == ROOT else {"ns": name[0], "id": name[1]}
        self._thread.transcript()  # so that these messages are recognised, and not stored again

    def _channel(self, name: str, value: Any) -> Any:
        if name.startswith(_ROUTING):
            return self._value(self._packer.spared(value))
        return self._value(values.as_fields(value) if name == "__start__" else value, name)

    def _value(self, value: Any, channel: str | None = None) -> Any:
        is_transcript = channel == self._thread.transcript_channel
        if value is None or values.are_messages(value, is_transcript):
            return value and self._refer(value)
        said, shape = self._packer.pack(value, is_transcript)
        if said is None:
            return [None, shape]
        self._said.append(said)
        return [len(self._said) - 1, shape]

    def _follow(self, parent: Step | None, given: dict[str, Any], channel: str, *, unchanged: bool, show: bool) -> None:
        """Find a root checkpoint's messages. Its value of the channel is made to refer to the transcript's copies."""
        thread, inherited = self._thread, parent.messages if parent else None
        if unchanged and inherited and (inherited == thread.index.shown or not show) and not self._rebuild:
            self._fields |= {"messages": list(inherited), "shown": int(show)}
            return
        if values.are_messages(value := given.get(channel)):
            given[channel] = self._set_messages(value, show=show)
        elif channel in given:
            self._set_messages(list(filter(values.is_message, transcript.messages_in(value))), show=show)
        else:
            pending = thread.index.pending(parent.name) if parent and not unchanged else []
            writes = [write for write in pending if write.channel == channel]
            deltas = [thread.value(write.step, write.value, by_reference=True) for write in writes]
            self._set_messages(transcript.after_writes(thread.stored(inherited), deltas), show=show)

    def _set_messages(self, wanted: Sequence[Any], *, show: bool) -> list[Stored]:
        found = self._recognised(wanted)
        placed = self._show(found) if show else found
        self._fields |= {"messages": [0, self._refer(placed)], "shown": int(show)}
        return placed

    def _show(self, wanted: list[Stored]) -> list[Stored]:
        """Make the transcript these messages. Removals come first, so that the new ones end just before the step."""
        standing = [] if self._rebuild else self._thread.transcript()
        taken = transcript.align(standing, wanted)
        end = taken[-1] + 1 if taken else 0
        if end < len(standing) or self._rebuild:
            self._commands.append(commands.retract(standing[end - 1].place if end else 0))
        if len(taken) < end:
            self._commands += [commands.remove(standing[at].place) for at in sorted(set(range(end)) - set(taken))]
        placed, is_extended = list(wanted), wanted[: len(standing)] == standing
        for at, (index, message) in enumerate(() if is_extended else zip(taken, wanted, strict=False)):
            if (old := standing[index]) is message:
                continue
            if old.form == message.form:
                placed[at] = old
            else:
                placed[at] = self._add(
                    message, commands.replace(old.place, message.message, meta=message.meta), old.place
                )
        for at, message in enumerate(wanted[len(taken) :], len(taken)):
            placed[at] = self._add(message, answers.append(message.message, call=message.call, meta=message.meta), -1)
        return placed

    def _add(self, message: Stored, command: commands.Command[Any], place: int) -> Stored:
        """`command` writes the message as one event. A `place` of -1 is that event's own version."""
        self._commands.append(command)
        self._new.append(stored := copy.copy(message))
        stored.version, stored.place = -len(self._new), place
        return stored

    def _recognised(self, given: Sequence[Any]) -> list[Stored]:
        """Each message as it is already stored, or else as a new `Stored` with no version."""
        if set(map(type, given)) == {Stored}:
            return list(given)
        by_key, key_of_message, standing = self._thread.by_key, messages.key_of, self._thread.transcript()
        found = standing[: sum(takewhile(bool, map(Stored.equals, standing, given)))]
        for message in given[len(found) :]:
            if type(message) is Stored:
                found.append(message)
            elif (known := by_key.get(key_of_message(message))) and known[0].equals(message):
                found.append(known[0])
            else:
                new = Stored.of_message(message, self._thread.serde, self._thread.chat)
                alike = [each for each in (*self._new[::-1], *by_key.get(new.key, ())) if each.key == new.key]
                same = next((each for each in alike if each.form == new.form), None) or self._masked(new, alike)
                if same is None:
                    new.call = self._call_of(new, message)
                found.append(same or new)
        return found

    def _masked(self, given: Stored, alike: Sequence[Stored]) -> Stored | None:
        """The masked message of which the given one is a copy from before the redaction. Any other is an edit."""
        if (masked := self._thread.masked_since(given)) and (given.id or self._is_stale):
            return masked
        return next((each for each in alike if each.masked and each.may_hide(given) and self._is_stale), None)

    @cached_property
    def _is_stale(self) -> bool:
        return self._thread.is_redacted_after(self._read_at)

    def _refer(self, given: Sequence[Any]) -> int:
        """The index of a list of messages among this step's. Those that are not yet stored get an event each."""
        versions = [each.version or self._set_aside(each).version for each in self._recognised(given)]
        if versions not in self._lists:
            self._lists.append(versions)
        return self._lists.index(versions)

    def _set_aside(self, message: Stored) -> Stored:
        command = commands.emit(messages.KIND, message.message, about=message.call, meta=message.meta)
        return self._add(message, command, 0)


def _divided(fields: Mapping[str, Any], own: Sequence[str], *skipped: str) -> tuple[dict[str, Any], Fields]:
    """LangGraph's own fields, which are plain JSON and hold nobody's words, and the others."""
    plain = {key: value for key, value in fields.items() if key in own and isinstance(value, _JSON)}
    return plain, Fields((key, value) for key, value in fields.items() if key not in plain and key not in skipped)


def _are_same_scalars(given: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    """Whether two dicts hold the same scalars and nothing else. Unlike `==`, it tells apart 1, 1.0 and True."""
    return given.keys() == stored.keys() and all(
        type(value) in _SCALARS and type(value) is type(stored[key]) and value == stored[key]
        for key, value in given.items()
    )
