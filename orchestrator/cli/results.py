"""Prints a command's result on standard output."""

from collections.abc import Sequence

import click

from orchestrator.cli.common import print_json
from orchestrator.core.receipt import Receipt


def print_result(document: object, text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        click.echo(text)


def print_ready(receipt: Receipt, as_json: bool) -> None:
    if as_json:
        print_json(receipt)
        return
    for role, url in (receipt.resources.urls if receipt.resources else {}).items():
        click.echo(f"{role} {url}")
    click.echo(f"{click.style('PASS', fg='green', bold=True)} {receipt.name} environment-ready")
    click.echo(f"environment={receipt.environment_id} userPathReady=true")
    click.echo(f"isolation={receipt.isolation} cleanupScope={receipt.cleanup.scope}")


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [["-" if cell is None else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
