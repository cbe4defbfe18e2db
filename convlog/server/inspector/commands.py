"""The commands that pages suggest."""

import shlex
from collections.abc import Callable

from convlog.server.gate import Caller


def suggesting(caller: Caller) -> Callable[..., str]:
    """Gives a function that spells a command for the caller's tenant, quoted so that it can be pasted into a shell."""

    def command(name: str, *arguments: str) -> str:
        tenant = ["--tenant", caller.log.tenant]
        looks_like_option = any(argument.startswith("-") for argument in arguments)
        words = [*tenant, "--", *arguments] if looks_like_option else [*arguments, *tenant]
        return f"convlog {name} {shlex.join(words)}"

    return command
