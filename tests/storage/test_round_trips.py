"""How many times each kind of turn crosses the network, counted on the wire."""

from contextlib import ExitStack

import pytest

import convlog
from convlog import commands
from lib.proxy import Proxy
from support.messages import assistant, numbered, system, user


@pytest.fixture
def hosts(postgres_url):
    """Two processes, the first of which is watched, and a function that counts its requests during some work."""
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(postgres_url))
        watched, other = (stack.enter_context(convlog.open(url, pool_size=1)) for url in (proxy.url, postgres_url))
        watched.session("another", user="alice").append(user())

        def trips(work):
            requests = []
            proxy.intercept = requests.append
            work()
            return len(requests)

        yield watched, other, trips


def turn(log, id="chat", name="alice"):
    chat = log.session(id, user=name)
    window = chat.window(last=20)
    chat.append(user(), assistant())
    return window


@pytest.mark.parametrize("length", [20, 21, 29, 1000])
def test_a_turn_takes_two_wherever_the_last_one_was_and_three_if_uncached(hosts, length):
    watched, other, trips = hosts
    other.session("chat", user="alice").append(system(), *numbered(length))
    assert trips(lambda: turn(watched)) == 3
    assert trips(lambda: turn(watched)) == 2
    turn(other)
    assert trips(lambda: turn(watched)) == 2
    assert turn(watched)[:2] == [system(), *numbered(1, length - 11)]


def test_an_uncached_fork_of_a_fork_takes_three_too(hosts):
    watched, other, trips = hosts
    (chat := other.session("root", user="alice")).append(system(), *numbered(100))
    chat.fork(at=90).fork(id="chat")
    assert trips(lambda: turn(watched)) == 3


def test_a_first_turn_takes_three_or_for_a_new_user_four(hosts):
    watched, other, trips = hosts
    other.remember("bob", {"city": "Oslo"})
    assert trips(lambda: turn(watched, "his", "bob")) == 3
    assert trips(lambda: turn(watched, "hers", "carol")) == 4


def test_memory_adds_one(hosts):
    watched, _, trips = hosts
    (chat := watched.session("chat", user="alice")).remember({"city": "Oslo"})
    assert trips(lambda: (chat.memory(), turn(watched))) == 3


@pytest.mark.parametrize("where", [{}, {"at": 50}, {"before": 77}])
def test_a_fork_with_its_window_takes_three(hosts, where):
    watched, _, trips = hosts
    watched.session("chat", user="alice").append(system(), *numbered(100))
    assert trips(lambda: watched.session("chat").fork(**where).window(last=20)) == 3


def test_a_write_of_several_commands_takes_one(hosts):
    watched, _, trips = hosts
    version = (chat := watched.session("chat", user="alice")).append(numbered(10))
    changes = [commands.retract(8), commands.remove(2), commands.append(user()), commands.emit("app.step", key="k")]
    assert trips(lambda: chat.write(*changes, unchanged_since=version)) == 1
    chat.undo()
    assert trips(chat.undo) == 2  # it also asks whether the user has facts to withdraw


@pytest.mark.parametrize("earlier", [3, 40])
def test_a_recorded_turn_takes_three_wherever_the_last_one_was_and_five_if_uncached(hosts, model, earlier):
    watched, other, trips = hosts

    def recorded_turn(log):
        chat = log.session("chat", user="alice")
        messages = [*chat.window(last=20), user(f"Question {next(numbers)}")]
        chat.record(client).chat.completions.create(model="scripted", messages=messages)

    numbers, client = iter(range(100)), model.client()
    other.session("chat", user="alice").append(system("Be brief. " * 30))
    for _ in range(earlier):
        recorded_turn(other)
    assert trips(lambda: recorded_turn(watched)) <= 5
    assert trips(lambda: recorded_turn(watched)) == 3
    recorded_turn(other)
    assert trips(lambda: recorded_turn(watched)) == 3
