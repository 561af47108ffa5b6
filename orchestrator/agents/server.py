"""`orch mcp`: the toolbox over the Model Context Protocol, with a time limit and a trace for each call."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

from mcp.server.mcpserver import Image, MCPServer
from mcp.types import CallToolResult, TextContent, ToolAnnotations
from pydantic import Field

from orchestrator.agents.toolbox import MOST_ROWS, Toolbox, summary
from orchestrator.core.errors import EXIT_CODES, OrchError
from orchestrator.core.failures import explained, failure_of
from orchestrator.version import __version__

Seconds = Annotated[float, Field(ge=0.1, le=3600, description="The time limit, in seconds.")]
Work = Callable[[], str | Path]

_READS = ToolAnnotations(read_only_hint=True)
_SPARE_SECONDS = 30
"""For a command or query to keep its own time limit, and so return what it has."""
_ENDING_TRIES = 20


def serve(environment_id: str | None) -> None:
    toolbox = Toolbox(environment_id, Path.cwd())
    with closing(toolbox.environment), ThreadPoolExecutor(32) as threads:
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
        "before you blame the code for a failure. After you edit files, `repair` restarts the app with them.",
    )

    @server.tool()
    async def health(timeout: Seconds = 300) -> CallToolResult:
        """Run every check, from the processes to the user's login. Starts and repairs nothing."""
        return await calls.run_queued("health", "", toolbox.health, timeout)

    @server.tool()
    async def exec(command: str, service: str = "app", timeout: Seconds = 120) -> CallToolResult:
        """Run a shell command in a service's container, where the worktree is the working directory."""
        tag = os.urandom(8).hex()
        work = partial(toolbox.exec, command, service, timeout, tag)
        end = partial(toolbox.end_command, service, tag)
        return await calls.run("exec", command, work, end, timeout + _SPARE_SECONDS)

    @server.tool(annotations=_READS)
    async def logs(service: str | None = None, tail: Annotated[int, Field(ge=1, le=2000)] = 100) -> CallToolResult:
        """The last lines of one service's output (such as `app` or `db`), or of each."""
        work = partial(toolbox.logs, [service] if service else [], tail)
        return await calls.run("logs", service or "", work, None, _SPARE_SECONDS)

    @server.tool(
        annotations=_READS, description=f"Run one SQL statement that only reads. Gives {MOST_ROWS} rows at most."
    )
    async def sql(query: str, timeout: Seconds = 30) -> CallToolResult:
        tag = os.urandom(8).hex()
        work = partial(toolbox.sql, query, timeout, tag)
        return await calls.run("sql", query, work, partial(toolbox.end_query, tag), timeout + _SPARE_SECONDS)

    @server.tool(annotations=_READS)
    async def screenshot(path: str = "/", service: str = "app", timeout: Seconds = 120) -> CallToolResult:
        """A picture of one of the app's pages, logged in as the last browser check left it."""
        return await calls.run_queued("screenshot", path, partial(toolbox.screenshot, path, service), timeout)

    @server.tool()
    async def checkpoint(name: str, overwrite: bool = False, timeout: Seconds = 600) -> CallToolResult:
        """Save the database and the worktree's uncommitted files under a name."""
        return await calls.run_queued("checkpoint", name, partial(toolbox.checkpoint, name, overwrite), timeout)

    @server.tool()
    async def restore(name: str, files: bool = True, timeout: Seconds = 900) -> CallToolResult:
        """Go back to a checkpoint. What it replaces is first saved as `before-restore`."""
        return await calls.run_queued("restore", name, partial(toolbox.restore, name, files), timeout)

    @server.tool()
    async def repair(timeout: Seconds = 900) -> CallToolResult:
        """Restart what is broken or has older code, apply new migrations, and run every check. Keeps the data."""
        return await calls.run_queued("repair", "", toolbox.repair, timeout)

    return server


class _Calls:
    def __init__(self, toolbox: Toolbox, threads: ThreadPoolExecutor) -> None:
        self._toolbox = toolbox
        self._threads = threads
        self._queue = asyncio.Lock()
        self._running: dict[Future[str | Path], Callable[[], None]] = {}

    def quit(self, *_: object) -> NoReturn:
        """Ends the calls under way, then the process. An orderly exit would wait for the SDK's read of its input."""
        for running, end in self._running.copy().items():
            _end(running, end)
        os._exit(EXIT_CODES["interrupted"])

    async def run_queued(self, tool: str, subject: str, work: Work, timeout: float) -> CallToolResult:
        """For work under the environment's lock. It is queued here, so that an interrupt reaches no other call."""
        async with self._queue:
            return await self.run(tool, subject, work, lambda: self._toolbox.handle.interrupt(), timeout)

    async def run(
        self, tool: str, subject: str, work: Work, end: Callable[[], None] | None, timeout: float
    ) -> CallToolResult:
        """Runs `work` on a thread. `end` stops it when the time is up, or the call is cancelled."""
        began = time.monotonic()
        result = "cancelled"
        running = self._threads.submit(work)
        if end:
            self._running[running] = end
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
            if end and not running.done():
                self._threads.submit(_end, running, end)
            self._trace(tool, subject, result, time.monotonic() - began)

    def _text(self, text: str, *, is_error: bool = False) -> CallToolResult:
        return CallToolResult(content=[TextContent(type="text", text=self._toolbox.shown(text))], is_error=is_error)

    def _trace(self, tool: str, subject: str, result: str, seconds: float) -> None:
        handle = self._toolbox.handle
        with suppress(OSError):  # The call's own result matters more than its record.
            if handle.folder.path.is_dir():
                handle.folder.trace("tool", tool, result, seconds=seconds, detail=handle.mask(subject)[:2000])


def _end(running: Future[str | Path], end: Callable[[], None]) -> None:
    """More than once, since the work may not yet have started what is to be ended."""
    for _ in range(_ENDING_TRIES):
        with suppress(OrchError):
            end()
        if wait([running], 0.25).done:
            return


def _explanation(error: OrchError) -> str:
    failure = failure_of(error)
    lines = [f"{failure.code}: {failure.message}", failure.output, summary(error.receipt) if error.receipt else ""]
    return "\n".join(filter(None, [*lines, f"Next: {failure.repair}"]))
