"""`report`."""

import sys
from functools import partial
from pathlib import Path

import click

from orchestrator.cli.common import json_option, print_json, with_id

FORMATS = {"html": (".html", ".htm"), "markdown": (".md",), "junit": (".xml",)}


@click.command()
@with_id
@click.option("--format", "form", type=click.Choice(list(FORMATS)), help="By default as FILE's name says, or html.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file.")
@click.option(
    "--artifacts",
    type=click.Path(file_okay=False, path_type=Path),
    help="Export all formats, the evidence and the services' logs to this folder.",
)
@json_option
def report(id: str | None, form: str | None, output: Path | None, artifacts: Path | None, as_json: bool) -> None:
    """Show what was proved, for a reviewer. Works after `down`."""
    from orchestrator.report import evidence, export, formats, model

    here = Path.cwd()
    content = model.read(evidence.locate(id, here), here)
    form = form or next((name for name, ends in FORMATS.items() if output and output.suffix in ends), "html")
    if form == "html" and sys.stdout.isatty() and not (output or artifacts or as_json):
        output = content.evidence.path / "report.html"
    files = export.artifacts(content, artifacts, here, partial(click.echo, err=True)) if artifacts else []
    if output:
        files.append(export.write(output, formats.render(content, form).encode()))
    if as_json:
        print_json(content.overview() | {"files": files})
    elif files:
        click.echo("\n".join(str(path) for path in (artifacts, output) if path))
    else:
        click.echo(formats.render(content, form).encode(), nl=False)
