"""Turns a report into HTML, Markdown or JUnit XML."""

import base64
import re
import shlex
from dataclasses import dataclass

import jinja2
from markupsafe import Markup, escape

from orchestrator.report import junit, text
from orchestrator.report.model import Report

MOST_PICTURES = 12
PICTURE_BYTES = 4_000_000
MOST_EVIDENCE = 60
"""Only so many of the timeline's newest moments have their evidence on the page."""
_PNG = b"\x89PNG\r\n\x1a\n"
_TONES = {
    "good": ("passed", "ready", "done", "removed", "already-gone", "saved", "ok", "exit 0"),
    "plain": ("stopped", "planned", "pending", "started"),
    "warn": ("blocked", "kept", "interrupted", "unfinished", "unverified"),
}


@dataclass
class Picture:
    caption: str
    url: str | None
    """None if the file is missing or too large."""


def render(report: Report, form: str) -> str:
    if form == "junit":
        return junit.render(report)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("orchestrator.report"),
        autoescape=form == "html",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"duration": _duration, "count": _count, "command": shlex.join}
    if form == "markdown":
        templates.filters |= {"code": text.code, "prose": text.prose, "cell": text.cell, "block": text.block}
        return templates.get_template("report.md").render(report=report)
    templates.filters |= {"tone": _tone, "prose": _prose, "evidence": report.evidence.evidence}
    pictures = _pictures(report)
    return templates.get_template("report.html").render(
        report=report,
        pictures=[Picture(caption, _inlined(report, name)) for name, caption in pictures[:MOST_PICTURES]],
        picture_count=len(pictures),
        most_evidence=MOST_EVIDENCE,
    )


def _pictures(report: Report) -> list[tuple[str, str]]:
    """Files and captions: the checks' pictures, then those taken by hand, newest first."""
    captions = {
        name: f"{check.name}: {name.rpartition('/')[2].removesuffix('.png')}"
        for check in report.proof.checks
        for name in check.screenshots
    }
    for entry in (moment.entry for moment in reversed(report.timeline.moments)):
        for name in entry.screenshots:
            captions.setdefault(name, f"{entry.name}, at {entry.time:%H:%M:%S}")
    return list(captions.items())


def _inlined(report: Report, name: str) -> str | None:
    path = report.evidence.file(name)
    data = path.read_bytes() if path and path.stat().st_size <= PICTURE_BYTES else b""
    return f"data:image/png;base64,{base64.b64encode(data).decode()}" if data.startswith(_PNG) else None


def _prose(message: str) -> Markup:
    """orch's messages put names and commands in backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def _tone(result: str) -> str:
    return next((tone for tone, results in _TONES.items() if result in results), "bad")


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
