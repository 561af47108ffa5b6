"""Turns a report into HTML, Markdown or JUnit XML."""

import base64
import re
import shlex
from functools import partial

import jinja2
from markupsafe import Markup, escape

from orchestrator.core.counts import Counts
from orchestrator.report import junit, text
from orchestrator.report.model import Report

PICTURE_BYTES = 4_000_000
_PNG = b"\x89PNG\r\n\x1a\n"
_TONES = {
    "good": ("passed", "ready", "done", "removed", "already-gone", "saved", "ok", "exit 0"),
    "plain": ("stopped", "planned", "pending", "started", "queued", "cancelled"),
    "busy": ("running", "busy", "starting", "stopping", "cancelling"),
    "warn": ("blocked", "kept", "interrupted", "unfinished", "unverified", "degraded", "unreachable"),
}


def render(report: Report, form: str) -> str:
    if form == "junit":
        return junit.render(report)
    if form == "markdown":
        markdown = _templates(autoescape=False)
        markdown.filters |= {"code": text.code, "prose": text.prose, "cell": text.cell, "block": text.block}
        return markdown.get_template("report.md").render(report=report)
    templates = html_templates()
    templates.filters |= {"evidence": report.evidence.log, "data_url": partial(_data_url, report)}
    return templates.get_template("report.html").render(report=report, pictures=_pictures(report))


def html_templates(*packages: str) -> jinja2.Environment:
    """The report's, and those of other packages that share its parts."""
    templates = _templates(*packages, autoescape=True)
    templates.filters |= {"tone": _tone, "prose": _prose}
    return templates


def _templates(*packages: str, autoescape: bool) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (*packages, "orchestrator.report")]),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"duration": _duration, "count": _count, "command": shlex.join, "tally": _tally}
    return templates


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


def _data_url(report: Report, name: str) -> str | None:
    """None if the file is missing or too large."""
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


def _tally(tests: Counts) -> str:
    others = {"failed": tests.failed, "skipped": tests.skipped}
    return ", ".join([f"{tests.passed:,} passed", *(f"{number:,} {how}" for how, number in others.items() if number)])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
