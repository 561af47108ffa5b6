"""`mcp`."""

from importlib.util import find_spec

import click

from orchestrator.cli.common import with_id
from orchestrator.core.errors import OrchError


@click.command()
@with_id
def mcp(id: str | None) -> None:
    """Serve one environment's tools to an agent, over MCP on stdio."""
    if not find_spec("mcp"):
        raise OrchError(
            "runtime-missing", "The MCP library is not installed.", "Install orch again, with its `mcp` extra."
        )
    from orchestrator.agents.server import serve

    serve(id)
