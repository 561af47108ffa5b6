"""`ui`."""

from contextlib import suppress

import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The port on 127.0.0.1. By default a free one.")
def ui(port: int) -> None:
    """Serve a live page of every environment and task on this machine."""
    from orchestrator.ui.server import Server

    server = Server(port)
    with suppress(KeyboardInterrupt):
        click.echo(server.url)
        click.echo("Whoever has this address can read logs, and stop environments. Ctrl-C ends the board.", err=True)
        server.run()
