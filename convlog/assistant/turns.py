"""One plain turn: window, memory, model, extraction, summary."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from convlog.assistant import models
from convlog.assistant.memory import Learned, Memory
from convlog.assistant.models import Model
from convlog.assistant.summaries import Summaries, Summarised
from convlog.assistant.waiting import AnySession, Waiter, blocking
from convlog.domain import commands, dialects, values
from convlog.domain.dialects import Message
from convlog.errors import InvalidInputError
from convlog.session import Session

if TYPE_CHECKING:
    import openai

OnText = Callable[[str], object]

_WHAT, _ADVICE = "the model call", "; the conversation is stored, and can go on"


class Turn(msgspec.Struct, frozen=True):
    text: str
    call: int  # the version of the recorded call that gave it
    learned: Learned
    summarised: Summarised


class Assistant:
    """Runs turns through Chat Completions, with no tools. It keeps nothing about a session, so one serves them all.

    `memory` is a profile's Struct, or a `Memory`. `summaries=False` drops older messages from the window instead.
    Both use this client and model unless they were given their own. `options` go into every request, though side calls
    do without those that shape the answer, such as `max_tokens`.
    """

    def __init__(
        self,
        client: "openai.OpenAI | openai.AsyncOpenAI",
        *,
        model: str,
        instructions: str = "",
        memory: "type[msgspec.Struct] | Memory[Any] | None" = None,
        tokens: int = 8000,
        summaries: Summaries | bool = True,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if client is None or callable(client) or not isinstance(instructions, str):
            raise InvalidInputError("Assistant takes an OpenAI or AsyncOpenAI client, and instructions as a string")
        self._model, self._instructions = Model(client, model, options), values.mend(instructions)
        self.memory = memory if isinstance(memory, Memory | None) else Memory(memory)
        self._reduces = isinstance(summaries, Summaries) or values.flag(summaries, "summaries")
        self._budget = summaries if isinstance(summaries, Summaries) else Summaries(tokens=tokens)

    def turn(self, chat: Session, message: str | Message | None = None, *, on_text: OnText | None = None) -> Turn:
        """Append the user's message and answer it. With no message, answer the transcript as it stands.

        With `on_text` the answer is streamed to it. If the model fails, `ModelError` is raised and the message stays.
        """
        return blocking(chat, lambda waiter: self._turn(waiter, message, on_text))

    async def aturn(
        self, chat: AnySession, message: str | Message | None = None, *, on_text: OnText | None = None
    ) -> Turn:
        return await self._turn(Waiter(chat), message, on_text)

    async def _turn(self, waiter: Waiter, message: str | Message | None, on_text: OnText | None) -> Turn:
        messages, reserved = await waiter.log(lambda chat: self._prepare(chat, message))
        with waiter.chat.recording(resent=True) as recording:
            if on_text is None:
                text = await self._answer(waiter, messages)
            else:
                text = await self._stream(waiter, messages, on_text, recording.calls)
        learned, summarised = Learned(), Summarised()
        if self.memory:
            learned = await self.memory._learn(waiter, self.memory._model.otherwise(self._model), None)
        if self._reduces:
            summarised = await self._budget._reduce(waiter, self._budget._model.otherwise(self._model), reserved)
        return Turn(text, recording.calls[-1], learned, summarised)

    def _prepare(self, chat: Session, message: str | Message | None) -> tuple[list[Message], int]:
        """The request's messages, and the tokens that its instructions and facts take from the window's budget."""
        known = self.memory.instructions(chat.memory()) if self.memory else ""
        told = "\n\n".join(filter(None, [self._instructions, known]))
        lead, count = [{"role": "system", "content": told}] if told else [], self._budget.counter
        reserved, tokens = sum(map(count, lead)), self._budget.tokens
        if message is not None:
            asked = _question(chat, message)
            if (needed := reserved + sum(map(count, [*chat.window(last=0), asked]))) > tokens:
                raise InvalidInputError(
                    f"session {chat.id!r}: the message and the instructions need {needed} tokens, and the budget is "
                    f"{tokens}; shorten it or raise `tokens`. Nothing was written"
                )
            chat.append(asked)
        window = chat.window(tokens=max(tokens - reserved, 0), counter=count)
        if message is not None and window[-1:] == [chat.masked(commands.append(asked)).drafts[0].message]:
            window[-1] = asked  # the log may have stored it masked, and this turn's model gets the original
        if not window:
            raise InvalidInputError(f"session {chat.id!r} has nothing to answer; pass a message")
        return dialects.alternating(lead + window), reserved

    async def _answer(self, waiter: Waiter, messages: list[Message]) -> str:
        with models.blamed(waiter, _WHAT, _ADVICE):
            reply = (await self._model.create(waiter, messages)).choices[0].message
        return reply.content or reply.refusal or ""

    async def _stream(self, waiter: Waiter, messages: list[Message], on_text: OnText, calls: list[int]) -> str:
        """Stream the answer to `on_text`. If that function fails, its error is raised unchanged."""
        with models.blamed(waiter, _WHAT, _ADVICE):
            stream = await self._model.create(waiter, messages, stream=True, stream_options={"include_usage": True})
        pieces, finished = [], False
        try:
            while True:
                with models.blamed(waiter, _WHAT, _ADVICE):
                    chunk = await waiter.next(stream)
                if chunk is None:
                    break
                for choice in (choice for choice in chunk.choices or () if not choice.index):
                    finished = finished or bool(choice.finish_reason)
                    if piece := choice.delta and (choice.delta.content or choice.delta.refusal):
                        pieces.append(piece)
                        await waiter.result(on_text(piece))
        finally:
            await waiter.call(stream.close)
        if not finished and (error := await waiter.log(lambda chat: chat.call(calls[-1]).error)):
            raise models.failed(waiter, _WHAT, error, _ADVICE)
        return "".join(pieces)


def _question(chat: Session, message: str | Message) -> Message:
    if isinstance(message, str):
        if not message.strip():
            raise InvalidInputError(f"session {chat.id!r}: the message is empty")
        message = {"role": "user", "content": message}
    asked: Message = values.checked(message, "message")
    if not dialects.is_message(asked):
        raise InvalidInputError('message must be a string, or a dict with a "role"')
    return asked
