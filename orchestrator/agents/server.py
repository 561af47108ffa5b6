"""`orch mcp`: the toolbox over the Model Context Protocol, with a time limit and a trace for each call."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial, wraps
from pathlib import Path
from typing import Any, NoReturn

import psycopg
from mcp.server.mcpserver import Image, MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations

from orchestrator.agents.toolbox import ENDINGS, Endings, Toolbox, summary
from orchestrator.checks.attempt import clip
from orchestrator.core.errors import EXIT_CODES, OrchError
from orchestrator.core.failures import explained, failure_of
from orchestrator.version import __version__

Work = Callable[..., str | Path]

_DIRECT = ("exec", "logs", "sql")
_BROWSER = [f"browser_{verb}" for verb in ("open", "click", "fill", "select", "press", "snapshot", "screenshot")]
_PAGES = ("request", *_BROWSER)
"""Their `timeout` is the page's alone."""
_QUEUED = (*_PAGES, "screenshot", "health", "check", "restart", "repair", "reset", "checkpoint", "restore")
"""They take the environment's lock, and wait their turn here, so that an interrupt reaches no other call."""
_READ_ONLY = ("logs", "sql", "screenshot", "browser_open", "browser_snapshot", "browser_screenshot")
_LOGIN_SECONDS = 120
"""To start the browser and log in."""
_SPARE_SECONDS = 30
"""For a command or query to keep its own time limit, and so return what it has."""
_ENDING_TRIES = 20


def serve(environment_id: str | None) -> None:
    toolbox = Toolbox(environment_id, Path.cwd())
    with closing(toolbox), ThreadPoolExecutor(32) as threads:
        calls = _Calls(toolbox, threads)
        for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(signum) != signal.SIG_IGN:
                signal.signal(signum, calls.quit)
        _server(toolbox, calls).run("stdio")


def _server(toolbox: Toolbox, calls: "_Calls") -> MCPServer[object]:
    server: MCPServer[object] = MCPServer(
        "orch",
        version=__version__,
        log_level="WARNING",
        instructions=f"These tools work on {toolbox.handle.id}: this worktree's own app and Postgres. Call `health` "
        "before you blame the code for a failure. After you edit files, `restart` runs the app with them. "
        "Checks try only some paths, so use what you changed: `browser_open`, then `browser_click`.",
    )
    for name in (*_DIRECT, *_QUEUED):
        annotations = ToolAnnotations(read_only_hint=True) if name in _READ_ONLY else None
        server.add_tool(calls.tool(getattr(toolbox, name)), annotations=annotations, structured_output=False)
    return server


class _Calls:
    def __init__(self, toolbox: Toolbox, threads: ThreadPoolExecutor) -> None:
        self._toolbox = toolbox
        self._threads = threads
        self._queue = asyncio.Lock()
        self._running: dict[Future[str | Path], Endings] = {}

    def quit(self, *_: object) -> NoReturn:
        """Ends the calls under way, then the process. An orderly exit would wait for the SDK's read of its input."""
        for running, endings in self._running.copy().items():
            _end(running, endings)
        os._exit(EXIT_CODES["interrupted"])

    def tool(self, work: Work) -> Callable[..., Awaitable[CallToolResult]]:
        @wraps(work)
        async def call(**arguments: Any) -> CallToolResult:
            if work.__name__ in _DIRECT:
                return await self._run(work, arguments, [], arguments.get("timeout", 0) + _SPARE_SECONDS)
            endings = [lambda: self._toolbox.handle.interrupt()]
            timeout = arguments.get("timeout", 0) + (_LOGIN_SECONDS if work.__name__ in _PAGES else 0)
            async with self._queue:
                return await self._run(work, arguments, endings, timeout)

        return call

    async def _run(self, work: Work, arguments: dict[str, Any], endings: Endings, timeout: float) -> CallToolResult:
        """Runs `work` on a thread. `endings` stop it when the time is up, or the call is cancelled."""
        tool = work.__name__
        began = time.monotonic()
        result = "cancelled"
        ENDINGS.set(endings)
        running = self._threads.submit(copy_context().run, partial(work, **arguments))
        self._running[running] = endings
        running.add_done_callback(self._running.pop)
        try:
            answer = await asyncio.wait_for(asyncio.wrap_future(running), timeout)
            result = "done"
            if isinstance(answer, Path):
                return CallToolResult(content=[Image(path=answer).to_image_content()])
            return self._text(answer)
        except TimeoutError:
            result = "timed out"
            return self._text(f"`{tool}` did not finish in {timeout:g} s. Call `health` next.", is_error=True)
        except Exception as error:
            result = "failed"
            return self._text(_explanation(explained(error)), is_error=True)
        finally:
            if not running.done():
                self._threads.submit(_end, running, endings)
            subject = next((value for value in arguments.values() if isinstance(value, str)), "")
            self._trace(tool, subject, result, time.monotonic() - began)

    def _text(self, text: str, *, is_error: bool = False) -> CallToolResult:
        shown = clip(self._toolbox.handle.mask(text))
        return CallToolResult(content=[TextContent(type="text", text=shown)], is_error=is_error)

    def _trace(self, tool: str, subject: str, result: str, seconds: float) -> None:
        handle = self._toolbox.handle
        with suppress(OSError):  # The call's own result matters more than its record.
            if handle.folder.path.is_dir():
                handle.folder.trace("tool", tool, result, seconds=seconds, detail=handle.mask(subject)[:2000])


def _end(running: Future[str | Path], endings: Endings) -> None:
    """More than once, since the work may not yet have started what is to be ended."""
    for _ in range(_ENDING_TRIES):
        with suppress(OrchError, psycopg.Error):
            for end in endings:
                end()
        if wait([running], 0.25).done:
            return


def _explanation(error: OrchError) -> str:
    failure = failure_of(error)
    lines = [f"{failure.code}: {failure.message}", failure.output, summary(error.receipt) if error.receipt else ""]
    return "\n".join(filter(None, [*lines, f"Next: {failure.repair}"]))
