"""The board's addresses. Each but the first answers with a piece of the page, which board.js puts in its place."""

import os
import time
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from orchestrator.agents import board
from orchestrator.core.errors import OrchError
from orchestrator.core.failures import failure_of, masked
from orchestrator.core.masking import Masker
from orchestrator.core.records import Json
from orchestrator.core.roles import APP
from orchestrator.report import formats, model
from orchestrator.report.model import Report
from orchestrator.report.text import visible
from orchestrator.ui.overview import Overview
from orchestrator.ui.rows import GROUPS, Row

LOG_LINES = 300
LINE_CHARACTERS = 2000
TABS = ("overview", "logs", "diff", "schema")
_TASK_LOG = "(task)"


class Pages:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._templates = formats.html_templates("orchestrator.ui")
        self._templates.finalize = _shown
        prose = self._templates.filters["prose"]
        self._templates.filters["prose"] = lambda text: prose(_shown(text))
        self._templates.filters |= {"size": _size, "ago": _ago, "folder": _folder}
        self.routes = [
            Route("/", lambda _: self._render("board.html")),
            Route("/board.js", lambda _: FileResponse(Path(__file__).with_name("board.js"))),
            Route("/list", self._list),
            Route("/panel", self._panel),
            Route("/rows/{key}/screenshot", self._screenshot),
            Route("/rows/{key}/report", self._report),
            Route("/rows/{key}/{verb}", self._act, methods=["POST"]),
        ]

    def failed(self, _: Request, error: Exception) -> Response:
        if not isinstance(error, OrchError):  # `down` has moved a file between a look at it and its reading.
            error = OrchError("not-found", "Its files have just been moved.", "Look again.")
        return self._render("failure.html", 404 if error.code == "not-found" else 409, failure=failure_of(error))

    def _list(self, request: Request) -> Response:
        rows = self._overview.rows()
        query = request.query_params
        words = query.get("find", "").lower().split()
        shown = [row for row in rows if query.get("show", "") in ("", row.group) and _matches(row, words)]
        counts = Counter(row.group for row in rows)
        values: Json = {"everything": rows, "counts": counts, "groups": GROUPS, "failure": self._overview.failure}
        return self._render("list.html", rows=shown, query=query, **values)

    def _panel(self, request: Request) -> Response:
        query = request.query_params
        row = self._overview.row(query.get("open", ""))
        tab = query["tab"] if query.get("tab") in TABS else TABS[0]
        values: Json = {"report": None, "failure": None}
        try:
            if tab == "logs":
                values |= _logs(row, query.get("service"))
            elif row.evidence.file("receipt.json"):
                values["report"] = _report_of(row, with_edits=True)
            return self._render("panel.html", row=row, tabs=TABS, tab=tab, **values)
        except OrchError as error:
            failure = failure_of(masked(error, row.evidence.mask))
            return self._render("panel.html", row=row, tabs=TABS, tab=tab, report=None, failure=failure)

    def _screenshot(self, request: Request) -> Response:
        if path := self._overview.row(request.path_params["key"]).evidence.last_screenshot():
            return Response(path.read_bytes(), media_type="image/png")
        raise OrchError("not-found", "There is no screenshot.", "Take one with `orch screenshot`.")

    def _report(self, request: Request) -> Response:
        row = self._overview.row(request.path_params["key"])
        return HTMLResponse(formats.render(_report_of(row, with_edits=False), "html"))

    def _act(self, request: Request) -> Response:
        self._overview.act(request.path_params["key"], request.path_params["verb"])
        return Response(status_code=202)

    def _render(self, template: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(self._templates.get_template(template).render(values), status)


def _report_of(row: Row, *, with_edits: bool) -> Report:
    row.evidence.mask.learn(os.environ)  # An agent at work may have written one down, and has not been judged yet.
    return model.read(row.evidence, row.git_dir, with_edits=with_edits)


def _logs(row: Row, wanted: str | None) -> Json:
    sources = [*([_TASK_LOG] if row.task else []), *sorted(row.owned.services, key=lambda role: (role != APP, role))]
    source = wanted if wanted in sources else next(iter(sources), None)
    lines = []
    if row.task and source == _TASK_LOG:
        lines = board.tail(row.task).splitlines()[-LOG_LINES:]
    elif source:
        with row.opened() as environment:
            lines = [line for _, line in environment.logs([source], tail=LOG_LINES)]
    text = "\n".join(row.masked(line)[:LINE_CHARACTERS] for line in lines)
    return {"sources": sources, "source": source, "log": text}


def _matches(row: Row, words: list[str]) -> bool:
    text = " ".join(filter(None, (row.folder.environment, row.project, row.branch, row.status, row.outcome))).lower()
    return all(word in text for word in words)


def _shown(value: object) -> object:
    """No text reaches the page with a URL's password or a control character, wherever it came from."""
    return value if isinstance(value, Markup) else visible(str(value), Masker())


def _size(count: int | None) -> str:
    if not count:
        return ""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def _folder(path: str | Path) -> Path:
    return Path("~", Path(path).relative_to(Path.home())) if Path(path).is_relative_to(Path.home()) else Path(path)


def _ago(then: str | float) -> str:
    seconds = time.time() - (datetime.fromisoformat(then).timestamp() if isinstance(then, str) else then)
    units = {"d": 86400, "h": 3600, "min": 60}
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in units.items() if seconds >= size), "just now")
