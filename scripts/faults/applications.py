"""Two applications: one calls a model through convlog's proxy, and one is a LangGraph graph."""

import http.client
import json
import logging
import threading
import time
from functools import cached_property
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

import convlog
from convlog.integrations.langgraph import ConvlogSaver
from convlog.proxy import Proxy, Server, Upstreams
from faults.journal import APPLICATION_USER, Operation, answer_to, conversation
from faults.workers import Worker
from lib.model import Received

_TURNS = 6  # in a conversation


class Upstream(Worker):
    """The scripted model. It notes each request that reaches it, and is never killed."""

    def work(self) -> None:
        self.board.model.otherwise = self._answer
        with self.board.model:
            threading.Event().wait()

    def _answer(self, request: Received) -> str:
        self.board.model.received.clear()
        question = request.json["messages"][-1]["content"]
        self.journal.end(Operation("receive", next(self.ids), texts=[question]), "acknowledged")
        return answer_to(question)


class Gateway(Worker):
    """convlog's proxy. Its port outlives it, so calls wait there for the next one."""

    def work(self) -> None:
        logging.disable()
        while True:
            try:
                proxy = Proxy(self.log, Upstreams([self.board.model.url]), 1 << 20)
            except convlog.UnavailableError:
                time.sleep(0.05)
            else:
                return Server(proxy, grace=1).run([self.board.listener])


class Application(Worker):
    """Holds one conversation after another. An operation has all of its conversation's questions so far."""

    kind: Any
    appends_a_turn: int

    def plan(self, last: Operation | None) -> Operation | None:
        number, id = last.version + 1 if last else 0, next(self.ids)
        pace = min(self.appends_a_turn, self.board.goal // 20)
        if last and (self.board.stopping.value or self.board.appended < number * pace):
            return None
        questions = [*(last.texts if last and number % _TURNS else []), f"<{id}> what now?"]
        return Operation(self.kind, id, APPLICATION_USER, f"{self.name}-{number // _TURNS}", questions, version=number)


class Caller(Application):
    """Sends its whole history each time, streamed or not, and sends it again after a failure, as an SDK does."""

    kind, appends_a_turn = "call", 100

    def perform(self, operation: Operation) -> None:
        stream = self.chance.random() < 0.5
        body = json.dumps({"model": "m", "messages": conversation(operation.texts)[:-1], "stream": stream})
        headers = {"Convlog-Token": self.board.token, "Convlog-Session": operation.session}
        connection = http.client.HTTPConnection(*self.board.listener.getsockname())
        try:
            connection.request("POST", "/chat/completions", body, headers | {"Convlog-User": operation.user})
            response = connection.getresponse()
            received = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise convlog.UnavailableError(repr(error)) from None
        finally:
            connection.close()
        if response.status == 503:
            raise convlog.UnavailableError(received.decode())
        if response.status != 200 or (stream and b"[DONE]" not in received):
            raise RuntimeError(f"the proxy answered {response.status}: {received[-200:]!r}")


class Graph(Application):
    """Its messages have fixed ids, so a turn that is run again takes the place of the one that was interrupted."""

    kind, appends_a_turn = "invoke", 200

    @cached_property
    def graph(self) -> Any:
        return graph_on(self.log)

    def perform(self, operation: Operation) -> None:
        config = {"configurable": {"thread_id": operation.session, "user_id": operation.user}}
        self.graph.invoke({"messages": [HumanMessage(operation.texts[-1], id=operation.id)]}, config)


def graph_on(log: convlog.Log) -> Any:
    def answer(state: MessagesState) -> dict[str, Any]:
        question = [message for message in state["messages"] if message.type == "human"][-1]
        return {"messages": [AIMessage(answer_to(question.text), id=f"answer to {question.id}")]}

    return StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(ConvlogSaver(log))
