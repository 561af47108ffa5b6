"""The trace, as the moments that a reviewer cares about."""

import json
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from pydantic import TypeAdapter

from orchestrator.core.records import Record
from orchestrator.report.evidence import Evidence
from orchestrator.report.text import visible

MOST_LINES = 5000
MOST_MOMENTS = 200
_LINE_BYTES = 1 << 16
_LINE_START = b'{"time"'


@dataclass
class Entry(Record):
    """A line of the trace."""

    time: datetime
    kind: str
    name: str
    result: str
    seconds: float = 0
    evidence_id: str | None = None
    detail: str = ""
    screenshots: list[str] = field(default_factory=list)


@dataclass
class Moment:
    entry: Entry
    parts: list[Entry] = field(default_factory=list)
    """The phases and checks that led to a verdict."""


@dataclass
class Timeline:
    moments: list[Moment] = field(default_factory=list)
    omitted: int = 0
    """Lines of the trace before the first moment."""
    damaged: int = 0


def read(evidence: Evidence) -> Timeline:
    path = evidence.file("trace.jsonl")
    if not path:
        return Timeline()
    with path.open("rb") as file:
        lines = deque(enumerate(iter(partial(file.readline, _LINE_BYTES), b"")), MOST_LINES)
    timeline = Timeline(omitted=lines[0][0] if lines else 0)
    parts: list[Entry] = []
    adapter = TypeAdapter(Entry)
    for _, line in lines:
        # A write that was cut short has no newline, so the next entry follows it on the same line.
        start = max(line.rfind(_LINE_START), 0)
        try:
            entry = adapter.validate_python(visible(json.loads(line[start:]), evidence.mask))
        except (ValueError, RecursionError):
            timeline.damaged += 1
            continue
        timeline.damaged += bool(start)
        if entry.kind in ("phase", "check"):
            parts.append(entry)
        elif entry.kind == "receipt":
            timeline.moments.append(Moment(entry, parts))
            parts = []
        else:
            timeline.moments.append(Moment(entry))
    if parts:
        timeline.moments.append(Moment(Entry(parts[-1].time, "receipt", "verdict", "unfinished"), parts))
    timeline.omitted += sum(1 + len(each.parts) for each in timeline.moments[:-MOST_MOMENTS])
    del timeline.moments[:-MOST_MOMENTS]
    return timeline
