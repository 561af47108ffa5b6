"""Commands that an agent runs hundreds of times."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from benchmarks.figures import Row, Target
from benchmarks.processes import ORCH, Failure, run
from benchmarks.projects import Projects
from benchmarks.sides import orch
from benchmarks.timing import interleave, timed
from orchestrator import Environment

_LIMITS = {"exec -- true": 1.6, "ls": 1.6, "env": 1.6, "guard": 1.6, "--help": 1}
_IMPORT = '`python -c "import docker"`'


def every_front(projects: Projects, rounds: int) -> Iterator[Row]:
    with orch.running(projects.small) as side:
        yield from _quick(side, rounds)
        yield _through_api(side, rounds)
        yield _through_mcp(side, rounds)


def _quick(side: orch.Orch, rounds: int) -> Iterator[Row]:
    actions = {command: partial(side, *command.split()) for command in _LIMITS}
    actions[_IMPORT] = partial(run, sys.executable, "-c", "import docker")
    for action in actions.values():
        action()  # Compiles what it imports.
    figures = interleave(rounds, {name: timed(action) for name, action in actions.items()})[""]
    for command, limit in _LIMITS.items():
        yield Row(f"`{command}`", {"orch": figures[command], _IMPORT: figures[_IMPORT]}, Target("within", limit))


def _through_api(side: orch.Orch, rounds: int) -> Row:
    with closing(Environment(side.id, folder=side.path)) as environment:

        def call() -> None:
            if (output := environment.exec(["true"])).exit_code:
                raise Failure(f"`true` failed through the API: {output}")

        return _against_docker("the Python API", side, call, rounds)


def _through_mcp(side: orch.Orch, rounds: int) -> Row:
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(command=str(ORCH), args=["mcp"], cwd=side.path, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call() -> None:
            result = portal.call(client.call_tool, "exec", {"command": "true"})
            if [each.text.strip() for each in result.content if each.type == "text"] != ["exit 0"]:
                raise Failure(f"`true` failed through MCP: {result}")

        return _against_docker("MCP", side, call, rounds)


def _against_docker(front: str, side: orch.Orch, call: Callable[[], None], rounds: int) -> Row:
    """The first call opens the session, which happens once for any number of commands, so it is left out."""
    call()
    direct = partial(run, "docker", "exec", side.containers()["app"]["Id"], "true")
    figures = interleave(rounds, {"orch": timed(call), "`docker exec`": timed(direct)})
    return Row(f"A command through {front}", figures[""], Target("within", 1.25))
