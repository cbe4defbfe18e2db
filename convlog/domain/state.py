"""A session's state, and how each event changes it."""

import msgspec
from msgspec.structs import replace

from convlog.domain import dialects, runs
from convlog.domain.events import (
    Assigned,
    Confirmed,
    Emitted,
    Event,
    FactWithdrawn,
    Forked,
    Labelled,
    MessageAppended,
    MessageRemoved,
    MessageReplaced,
    ModelAnswered,
    ModelCalled,
    ProfileUpdated,
    Reduced,
    Retracted,
    Started,
)

LARGE_BYTES = 2**16
_MASKED_RANGES = 16


class State(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """What every decision needs. It holds versions rather than text, and does not grow with the transcript.

    Snapshots hold it as an array, so any change to its fields needs a new version of them.
    """

    id: str = ""
    version: int = -1
    micros: int = 0
    user: str | None = None
    title: str | None = None
    archived: bool = False
    parent: str | None = None
    sandbox: int | None = None  # in a sandbox, the revision of the user's facts that it sees
    changed: int = 0  # the last event that changed the transcript
    last: int = 0  # the transcript's newest message
    large: int = 0  # the newest message that is too large to read before it is asked for
    instructions: runs.Runs = ()  # its leading system and developer messages
    reworded: dict[int, int] = {}  # for each of those that was replaced, the event that replaced it
    summary: int = 0  # the summary in force, and the last message that it covers
    through: int = 0
    retracted: int = 0  # the newest retraction
    edited: int = 0  # the newest replacement, removal or confirmation
    backdated: bool = False  # some message carries the time of its source
    facts: dict[str, tuple[int, ...]] = {}  # for each fact that stays in the session, its last two events
    called: int = 0  # the newest recorded call
    replied: bool = False  # no model has spoken since a recorded reply, which the caller may go on to append too
    emitted: dict[str, int] = {}  # the newest event of each of the application's own kinds
    asked: int = 0  # no message from a person stands after this version. Usually it is their newest message
    asked_unedited: bool = False  # the message at `asked` is theirs, and stands as it was appended
    instructed: int = 0  # until the next call, the `write_mark` of the newest instruction
    recorded_instructions: int = 0  # the last instruction that a call wrote, unless a later call superseded it
    superseded: int = 0  # a window leaves out the instructions up to this version
    masked: runs.Runs = ()  # ranges that hold every redacted message and request, and perhaps other events
    trial: bool = False  # it belongs to a rerun or an experiment, and is not its user's activity

    @property
    def shares_facts(self) -> bool:
        """Whether facts learned here count for a user."""
        return self.user is not None and self.sandbox is None

    @property
    def instruction_sources(self) -> list[int]:
        """The versions of the events that hold a window's instructions, in the transcript's order."""
        sources = (self.reworded.get(place, place) for place in runs.versions(self.instructions))
        return [version for version in sources if version > self.superseded]


def evolve(state: State, event: Event) -> State:
    if event.masked and isinstance(event, MessageAppended | ModelCalled):
        state = replace(state, masked=_covering(state.masked, event.version))
    if type(event) is MessageAppended:
        return _with_message(state, event)
    version = event.version
    state = replace(state, version=version, micros=event.micros)
    match event:
        case MessageReplaced() | MessageRemoved():
            return _with_edit(state, event)
        case Confirmed():
            return replace(state, edited=version, replied=True)
        case Retracted(keep=keep):
            kept = runs.up_to(state.instructions, keep)
            state = replace(state, asked_unedited=state.asked_unedited and state.asked <= keep)
            state = replace(state, last=keep, changed=version, retracted=version, instructions=kept)
            return replace(
                state, summary=event.summary, through=event.through, replied=False, asked=min(state.asked, keep)
            )
        case ModelCalled():
            return _with_call(state, event)
        case ModelAnswered(purpose=None, error=None) if state.changed < event.call:  # its reply was not recorded
            return replace(state, replied=False)
        case Emitted():
            return replace(state, emitted={**state.emitted, event.kind: version})
        case Reduced():
            return replace(state, summary=version, through=event.through)
        case FactWithdrawn(revision=0, name=name):
            facts = {**state.facts, name: event.standing}
            return replace(state, facts={name: versions for name, versions in facts.items() if versions})
        case ProfileUpdated(revision=0, name=name):
            return replace(state, facts={**state.facts, name: (*state.facts.get(name, ())[-1:], version)})
        case Labelled():
            title = state.title if event.title is None else event.title or None
            return replace(state, title=title, archived=state.archived if event.archived is None else event.archived)
        case Forked():
            state = replace(state, id=event.id, parent=event.parent, sandbox=event.sandbox, title=None, archived=False)
            return _with_user(replace(state, trial=event.trial), event.user)
        case Started():
            return _with_user(replace(state, id=event.id, trial=event.trial), event.user)
        case Assigned():
            return _with_user(state, event.user)
    return state


def is_large(event: Event) -> bool:
    return isinstance(event, MessageAppended) and len(event.raw) > LARGE_BYTES


def write_mark(event: Event) -> int:
    """A number that is equal for the events of one write: their times are a microsecond apart, and writes are more."""
    return event.micros - event.version


def _with_call(state: State, event: ModelCalled) -> State:
    if state.instructed:
        recorded = runs.last(state.instructions) if state.instructed == write_mark(event) else 0
        state = replace(state, instructed=0, recorded_instructions=recorded or state.recorded_instructions)
    if event.supersedes:
        state = replace(state, superseded=event.supersedes, recorded_instructions=0)
    next_turn = event.purpose is None and state.asked == state.last
    return replace(state, called=event.version, replied=state.replied and not next_turn)


def _covering(ranges: runs.Runs, version: int) -> runs.Runs:
    """Add a version. The two nearest ranges are joined when there are too many, so that the state stays small."""
    if len(ranges := runs.appended(ranges, version)) <= _MASKED_RANGES:
        return ranges
    index = min(range(_MASKED_RANGES), key=lambda index: ranges[index + 1][0] - ranges[index][1])
    return (*ranges[:index], (ranges[index][0], ranges[index + 1][1]), *ranges[index + 2 :])


def _with_message(state: State, event: MessageAppended) -> State:
    version, instructions, asks = event.version, state.instructions, dialects.is_from_person(event.raw)
    if state.last == runs.last(instructions) and dialects.is_instruction(event.message):
        instructions, state = runs.appended(instructions, version), replace(state, instructed=write_mark(event))
    return replace(
        state,
        version=version,
        micros=event.micros,
        last=version,
        changed=version,
        instructions=instructions,
        asked=version if asks else state.asked,
        asked_unedited=asks or state.asked_unedited,
        large=version if len(event.raw) > LARGE_BYTES else state.large,
        backdated=state.backdated or event.source_micros is not None,
        replied=event.call is not None or (state.replied and event.reading.role in ("user", "tool")),
    )


def _with_edit(state: State, event: MessageReplaced | MessageRemoved) -> State:
    """A summary that covers the message would go on telling the model what it said, so the summary lapses."""
    version, place = event.version, event.replaces if isinstance(event, MessageReplaced) else event.removes
    state = replace(state, changed=version, edited=version, large=version if is_large(event) else state.large)
    if isinstance(event, MessageReplaced) and dialects.is_from_person(event.raw):
        state = replace(state, asked=max(state.asked, place))
    if place == state.asked:
        state = replace(state, asked_unedited=False)
    if place > runs.last(state.instructions):
        covered, replied = place <= state.through, isinstance(event, MessageReplaced) and event.call is not None
        return replace(state, replied=replied, **({"summary": 0, "through": 0} if covered else {}))
    if isinstance(event, MessageReplaced):
        return replace(state, reworded={**state.reworded, place: version})
    return replace(state, instructions=runs.without(state.instructions, place))


def _with_user(state: State, user: str | None) -> State:
    state = replace(state, user=user)
    return replace(state, facts={}) if state.shares_facts else state
