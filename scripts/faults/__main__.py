import argparse
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import nullcontext

from faults import checker, conductor
from faults.checker import Problem
from faults.citus import Shards
from faults.conductor import Aftermath, Servers
from faults.removals import Removals
from faults.servers import Pair

_SHOWN = 5  # problems of each kind


def summary(aftermath: Aftermath, problems: list[Problem]) -> dict[str, int]:
    operations, removals = aftermath.operations, Removals(aftermath.operations)
    done = Counter(each.kind for each in operations if each.outcome == "acknowledged")
    appends = [each for each in operations if each.kind == "append" and each.outcome == "acknowledged"]
    return {
        "Appends acknowledged": len(appends),
        "- that must be there": sum(map(removals.spared, appends)),
        "- that must be gone": sum(map(removals.took, appends)),
        "- that raced a removal": sum(map(removals.raced, appends)),
        "Writes of unknown outcome": sum(each.outcome == "unknown" for each in operations if each.session),
        "Facts set": done["remember"],
        "Forks": done["fork"],
        "Erasures": done["erase"],
        "Deletions": done["delete"],
        "Redactions": done["redact"],
        "Key changes": done["change-key"],
        "Calls through the proxy": done["call"],
        "Turns of a graph": done["invoke"],
        "Rebuilds": done["rebuild"],
        "Faults": aftermath.faults.total(),
        **{f"- {fault}": count for fault, count in aftermath.faults.most_common()},
        "Problems": len(problems),
        **{f"- {kind}": count for kind, count in Counter(problem.kind for problem in problems).items()},
    }


def torture(store: str, servers: Servers, appends: int, faults: int, seed: int) -> bool:
    def go_on(appended: int, inflicted: int) -> bool:
        if inflicted % 50 == 0:
            print(f"{store}: {appended:,} appends, {inflicted:,} faults", file=sys.stderr, flush=True)
        return not enough.is_set()

    enough = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: enough.set())
    start = time.monotonic()
    with (
        servers or nullcontext(),
        conductor.run(servers, appends, conductor.schedule(store, faults, seed), seed, go_on) as aftermath,
    ):
        problems = checker.check(aftermath)
    print(f"{store}, seed {seed}, {time.monotonic() - start:,.0f} seconds")
    for name, count in summary(aftermath, problems).items():
        print(f"  {name:<42}{count:>9,}")
    for kind in dict.fromkeys(problem.kind for problem in problems):
        for problem in [problem for problem in problems if problem.kind == kind][:_SHOWN]:
            print(f"{kind}: {problem.detail}")
    sys.stdout.flush()
    return not problems


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="scripts/torture",
        description="Writes to a throwaway store under faults, and then checks it. Exits with 1 if it finds a problem.",
        epilog="SIGUSR1 ends a run after its next fault, and checks what it has done so far.",
    )
    parser.add_argument("--store", choices=["postgres", "sqlite"], help="only this store")
    parser.add_argument("--citus", metavar="URL", help="instead, the Citus cluster of this coordinator, as a superuser")
    parser.add_argument(
        "--restart", metavar="COMMAND", help="with --citus: given a host and a port, kills that worker and starts it"
    )
    parser.add_argument("--appends", type=int, default=5000, help="at least this many are acknowledged (%(default)s)")
    parser.add_argument("--faults", type=int, default=50, help="how many (%(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="fixes the faults and each worker's choices (%(default)s)")
    options = parser.parse_args()
    if options.appends < 100 or options.faults < 0:
        parser.error("--appends must be at least 100, and --faults at least 0")
    if bool(options.citus) != bool(options.restart) or (options.citus and options.store):
        parser.error("--citus and --restart go together, and without --store")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped and deleted
    try:
        passed = []
        for store in ["citus"] if options.citus else [options.store] if options.store else ["postgres", "sqlite"]:
            servers = (
                Shards(options.citus, options.restart) if options.citus else Pair() if store == "postgres" else None
            )
            passed.append(torture(store, servers, options.appends, options.faults, options.seed))
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
