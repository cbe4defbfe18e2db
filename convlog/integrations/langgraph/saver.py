"""LangGraph's checkpointer interface, over threads that are sessions."""

import builtins
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from pydantic import BaseModel

import convlog
from convlog.integrations._shared import AnyLog, EitherLog, no_user
from convlog.integrations.langgraph import schemas, writing
from convlog.integrations.langgraph.callbacks import Recorder, ToolAuditor
from convlog.integrations.langgraph.guard import GuardedSaver
from convlog.integrations.langgraph.steps import ROOT, Step
from convlog.integrations.langgraph.thread import READ_AT, Thread
from convlog.integrations.langgraph.writing import Draft

T = TypeVar("T")

_CACHE_BYTES, _CACHE_THREADS = 128 * 2**20, 1024


class ConvlogSaver(GuardedSaver):
    """Keeps each thread in the session of that id, whose user is `configurable.user_id`.

    `channel` names the outermost graph's channel whose messages are the transcript. `anonymous` lets a thread start
    without a user. `serde` is a `JsonPlusSerializer` that says which types may be built. `state` is the graph's state,
    if that is a pydantic model: a masked value that it refuses then reads as the field's default.
    """

    def __init__(
        self,
        log: AnyLog,
        *,
        anonymous: bool = False,
        channel: str = "messages",
        serde: SerializerProtocol | None = None,
        state: type[BaseModel] | None = None,
    ) -> None:
        super().__init__(serde=serde)
        if state is not None and not (isinstance(state, type) and issubclass(state, BaseModel)):
            raise convlog.InvalidInputError(f"state must be a pydantic model's class, not {state!r}; leave it out")
        self._state = state
        self._log, self._anonymous, self._channel = EitherLog(log), anonymous, channel
        self._threads: dict[tuple[str, SerializerProtocol], Thread] = {}  # the one that was used longest ago is first
        self._lock = threading.Lock()
        self._recorder = Recorder(self._chat)
        self.callbacks: builtins.list[BaseCallbackHandler] = [self._recorder, ToolAuditor(self._chat)]

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        def read(thread: Thread) -> CheckpointTuple | None:
            step = _addressed(thread, config)
            return step and thread.checkpoint(step, config["configurable"]["thread_id"])

        saved = self._read(config, read)
        return schemas.with_defaults(saved, self._state) if saved and self._state else saved

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Newest first within each thread. Without a thread, it reads every session of the tenant."""
        given = (config or {}).get("configurable", {})
        ids = [given["thread_id"]] if "thread_id" in given else self._thread_ids()
        below = get_checkpoint_id(before) if before else None
        found = (each for id in ids for each in self._listed(given | {"thread_id": id}, filter or {}, below))
        yield from islice(found, None if limit is None else max(limit, 0))

    def _listed(self, given: dict[str, Any], wanted: Mapping[str, Any], below: str | None) -> Iterator[CheckpointTuple]:
        def is_listed(thread: Thread, step: Step) -> bool:
            namespace, id = step.name
            if given.get("checkpoint_ns") not in (None, namespace) or (given.get("checkpoint_id") or id) != id:
                return False
            metadata = thread.metadata(step) if wanted else {}
            return not (below and id >= below) and all(metadata.get(key) == wanted[key] for key in wanted)

        def names(thread: Thread) -> builtins.list[tuple[str, str]]:
            thread.reach(0)
            return [step.name for step in thread.index.standing() if is_listed(thread, step)]

        for namespace, id in sorted(self._read({"configurable": given}, names), key=lambda name: name[1], reverse=True):
            # Each is read afresh, since the thread may be redacted or erased while the caller goes through them.
            if found := self.get_tuple({"configurable": given | {"checkpoint_ns": namespace, "checkpoint_id": id}}):
                yield found

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self._read(config, lambda thread: thread.history(_addressed(thread, config), channels))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        given = config["configurable"]
        name = given.get("checkpoint_ns") or ROOT, checkpoint["id"]
        parent, metadata = get_checkpoint_id(config), get_checkpoint_metadata(config, metadata)
        self._write(config, lambda draft: draft.checkpoint(name, parent, checkpoint, metadata, new_versions))
        saved = {"thread_id": given["thread_id"], "checkpoint_ns": name[0], "checkpoint_id": name[1]}
        return {"configurable": saved | ({READ_AT: given[READ_AT]} if READ_AT in given else {})}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        name = config["configurable"].get("checkpoint_ns") or ROOT, config["configurable"]["checkpoint_id"]
        self._write(config, lambda draft: draft.writes(name, writes, task_id, task_path))

    def delete_thread(self, thread_id: str) -> None:
        """Delete the session. Copies of it live on, and `expire` erases it."""
        self._log.sync.session(str(thread_id)).delete()
        self._drop(str(thread_id))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Fork the session. The copy has the same user, and its id must be free."""
        self._log.sync.session(str(source_thread_id)).fork(id=str(target_thread_id))
        self._drop(str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Hide all but each namespace's newest checkpoint, which frees no space. "delete" deletes the threads."""
        if strategy not in ("keep_latest", "delete"):
            raise convlog.InvalidInputError(f'strategy must be "keep_latest" or "delete", not {strategy!r}')
        for id in thread_ids:
            if strategy == "delete":
                self.delete_thread(id)
            else:
                self._hide(id, lambda thread, step: thread.index.newest[step.name[0]] is not step)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Hide the checkpoints of these runs. It reads every session of the tenant."""
        runs = set(map(str, run_ids))
        for id in self._thread_ids() if runs else ():
            self._hide(id, lambda thread, step: str(thread.metadata(step).get("run_id")) in runs)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Versions are small numbers, except in a thread that was copied from a saver whose versions are strings."""
        return f"{int(current.split('.')[0]) + 1:032}" if isinstance(current, str) else (current or 0) + 1

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._log.run(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while each := await self._log.run(lambda: next(found, None)):
            yield each

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._log.run(self.get_delta_channel_history, config=config, channels=channels)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._log.run(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._log.run(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._log.run(self.delete_thread, thread_id)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._log.run(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._log.run(self.prune, thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._log.run(self.delete_for_runs, run_ids)

    def _thread_ids(self) -> builtins.list[str]:
        return [info.id for info in self._log.sync.sessions(oldest_first=True)]

    def _hide(self, id: str, is_hidden: Callable[[Thread, Step], bool]) -> None:
        def hide(thread: Thread) -> None:
            writing.commit(thread, lambda *_: None, lambda draft: draft.drop(partial(is_hidden, thread)))

        self._read({"configurable": {"thread_id": id}}, hide)

    def _read(self, config: RunnableConfig, read: Callable[[Thread], T]) -> T:
        """A thread that was deleted or erased reads as new. Only a write to it, by a run under way, is an error."""

        def attempt() -> T:
            thread = self._thread(config)
            with thread.lock:
                thread.refresh()
                return read(thread)

        self._trim()
        try:
            return attempt()
        except convlog.ErasedError:
            self._drop(str(config["configurable"]["thread_id"]))
            return attempt()

    def _write(self, config: RunnableConfig, fill: Callable[[Draft], None]) -> None:
        thread, given = self._writable(config), config["configurable"]
        with thread.lock:
            # A subgraph that has just started has read nothing: its state comes from the outer graph.
            read_at = given.get(READ_AT, thread.last_read if given.get("checkpoint_ns") else None)
            written = writing.commit(thread, partial(self._recorder.call_of, thread), fill, read_at)
        if calls := {message.call for message in written if message.call}:
            self._recorder.mark_saved(thread.chat.id, calls)

    def _chat(self, config: RunnableConfig) -> convlog.Session:
        if config.get("configurable", {}).get("thread_id") is None:
            raise convlog.InvalidInputError("a ConvlogSaver's callbacks work only within a graph that has a thread_id")
        return self._writable(config).chat

    def _writable(self, config: RunnableConfig) -> Thread:
        thread = self._thread(config)
        if not (thread.started or thread.user or self._anonymous or thread.chat.exists):
            raise no_user(thread.chat.id, 'put "user_id" beside "thread_id" in the config')
        return thread

    def _thread(self, config: RunnableConfig) -> Thread:
        given = config["configurable"]
        user = None if given.get("user_id") is None else str(given["user_id"])
        key = str(given["thread_id"]), self.serde  # `with_allowlist` makes savers that share these threads
        with self._lock:
            if (known := self._threads.pop(key, None)) is not None:
                self._threads[key] = known
                if user == known.user or (user is None and known.started):
                    return known
        thread = Thread(self._log.sync.session(key[0], user=user), self.serde, user, self._channel)
        with self._lock:
            if self._threads.get(key, known) is not known and self._threads[key].user == user:
                return self._threads[key]
            self._threads[key] = thread
        return thread

    def _trim(self) -> None:
        with self._lock:
            weight = sum(thread.weight for thread in self._threads.values())
            while len(self._threads) > _CACHE_THREADS or (weight > _CACHE_BYTES and len(self._threads) > 1):
                weight -= self._threads.pop(next(iter(self._threads))).weight

    def _drop(self, id: str) -> None:
        self._recorder.forget(id)
        with self._lock:
            for key in [key for key in self._threads if key[0] == id]:
                del self._threads[key]


def _addressed(thread: Thread, config: RunnableConfig) -> Step | None:
    """The checkpoint that a config names, or else the newest of its namespace."""
    namespace, id = config["configurable"].get("checkpoint_ns") or ROOT, get_checkpoint_id(config)
    step = thread.find((namespace, id)) if id else thread.newest(namespace)
    return None if step is None or step.version in thread.index.dropped else step
