"""Draws events on standard error: live on a terminal, and as plain lines in a pipe."""

from __future__ import annotations

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from orchestrator.core.events import Event, Listener

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_QUIET_SECONDS = 0.2
"""The live lines wait this long, so that loading rich holds up neither a quick command nor the engine's first work."""
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0a-\x1f\x7f]")


@contextmanager
def display(*, with_ids: bool = False) -> Iterator[Listener]:
    """`with_ids` starts each line with its environment, for a command that works on several."""
    if sys.stderr.isatty():
        with closing(_Terminal(with_ids)) as terminal:
            yield terminal.show
    else:
        yield partial(_log, with_ids=with_ids)


def _log(event: Event, with_ids: bool) -> None:
    if event.phase or event.kind != "progress":
        with suppress(BrokenPipeError):  # The work goes on when no one reads of it.
            click.echo(_prefix(event, with_ids) + _line(event), err=True)


class _Terminal:
    """Finished phases scroll by. Below them, each running phase has a line with its time and what it last said."""

    def __init__(self, with_ids: bool) -> None:
        self._with_ids = with_ids
        self._running: dict[str, tuple[float, str]] = {}
        self._live: Live | None = None
        self._lock = threading.RLock()
        self._opening = threading.Timer(_QUIET_SECONDS, self._open)
        self._opening.daemon = True

    def show(self, event: Event) -> None:
        prefix = _prefix(event, self._with_ids)
        name = prefix + event.phase
        with self._lock:
            if event.kind == "start":
                self._running[name] = (time.monotonic(), "")
                if not self._opening.ident:
                    self._opening.start()
            elif event.kind in ("progress", "check"):
                if name in self._running:
                    self._running[name] = (self._running[name][0], _CONTROLS.sub("", event.message))
            elif event.kind in ("done", "fail"):
                self._running.pop(name, None)
                mark, colour = {"passed": ("✓", "green"), "failed": ("✗", "red")}.get(event.message, ("-", "yellow"))
                self._print(f"{click.style(mark, fg=colour)} {name:18} {event.seconds:5.2f} s")
            else:
                self._print(prefix + _line(event))

    def close(self) -> None:
        self._opening.cancel()
        if self._opening.ident:
            self._opening.join()
        with self._lock:
            if self._live:
                self._live.stop()
            self._live = None

    def _print(self, text: str) -> None:
        if not self._live:
            click.echo(text, err=True)
            return
        from rich.text import Text

        self._live.console.print(Text.from_ansi(text), soft_wrap=True)

    def _open(self) -> None:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        with self._lock:
            self._live = Live(
                console=console, get_renderable=self._draw, transient=True, refresh_per_second=10, redirect_stdout=False
            )
            self._live.start()

    def _draw(self) -> RenderableType:
        from rich.text import Text

        now = time.monotonic()
        spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(now * 10) % 10]
        lines = [
            Text.assemble((spinner, "cyan"), f" {name:18} {now - began:5.1f} s  ", (message, "dim"))
            for name, (began, message) in self._running.copy().items()
        ]
        return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def _prefix(event: Event, with_ids: bool) -> str:
    return f"{event.environment} " if with_ids and event.environment else ""


def _line(event: Event) -> str:
    took = "" if event.seconds is None else f" ({event.seconds:.2f} s)"
    if event.kind in ("note", "target"):
        return f"note: {event.message}" if event.kind == "note" else event.message
    word = "blocked" if event.message == "blocked" else event.kind
    text = word if event.kind in ("start", "done", "fail") else _CONTROLS.sub("", event.message)
    return f"[{event.phase}] {text}{took}"
