"""Commands that an agent runs hundreds of times."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from benchmarks.figures import Row, Target
from benchmarks.processes import Failure, run
from benchmarks.projects import Projects
from benchmarks.sides import orch
from benchmarks.timing import interleave, timed
from orchestrator import Environment

_LIMITS = {"exec -- true": 1.6, "ls": 1.6, "env": 1.6, "guard": 1.6, "--help": 1}
_IMPORT = '`python -c "import docker"`'


def quick(projects: Projects, rounds: int) -> Iterator[Row]:
    with orch.running(projects.small) as side:
        actions = {command: partial(side, *command.split()) for command in _LIMITS}
        actions[_IMPORT] = partial(run, sys.executable, "-c", "import docker")
        for action in actions.values():
            action()  # Compiles what it imports.
        figures = interleave(rounds, {name: timed(action) for name, action in actions.items()})[""]
    for command, limit in _LIMITS.items():
        yield Row(f"`{command}`", {"orch": figures[command], _IMPORT: figures[_IMPORT]}, Target("within", limit))


def through_api(projects: Projects, rounds: int) -> Iterator[Row]:
    with orch.running(projects.small) as side, closing(Environment(side.id, folder=side.path)) as environment:

        def call() -> None:
            if (output := environment.exec(["true"])).exit_code:
                raise Failure(f"`true` failed through the API: {output}")

        yield _against_docker("the Python API", side, call, rounds)


def through_mcp(projects: Projects, rounds: int) -> Iterator[Row]:
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters

    with orch.running(projects.small) as side, start_blocking_portal() as portal:
        server = StdioServerParameters(command=str(orch.PROGRAM), args=["mcp"], cwd=side.path, env=dict(os.environ))
        with portal.wrap_async_context_manager(Client(server)) as client:

            def call() -> None:
                result = portal.call(client.call_tool, "exec", {"command": "true"})
                if [each.text.strip() for each in result.content if each.type == "text"] != ["exit 0"]:
                    raise Failure(f"`true` failed through MCP: {result}")

            yield _against_docker("MCP", side, call, rounds)


def _against_docker(front: str, side: orch.Orch, call: Callable[[], None], rounds: int) -> Row:
    """The first call opens the session, which happens once for any number of commands, so it is left out."""
    call()
    direct = partial(run, "docker", "exec", side.containers()["app"]["Id"], "true")
    figures = interleave(rounds, {"orch": timed(call), "`docker exec`": timed(direct)})
    return Row(f"A command through {front}", figures[""], Target("within", 1.25))
