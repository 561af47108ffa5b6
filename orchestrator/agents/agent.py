"""Runs a task's commands on the host: behind the fence, within its limits, and without the developer's services."""

import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.agents import launching, watch
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.output import Output
from orchestrator.core.transcript import Transcript
from orchestrator.git.run import LOCAL_VARIABLES
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import running

_STORES = (
    "redis|rediss|valkey|memcached?|mysql|mariadb|mongo|mongodb|mssql|sqlserver|oracle|cassandra|clickhouse|couchdb"
    "|neo4j|elasticsearch|opensearch|meili|meilisearch|influx|influxdb|amqps?|rabbitmq|kafka|nats|mqtts?|pulsar"
)
_NAME_OF_A_STORE = re.compile(
    rf"(^|_)({_STORES})(_|HOST|PORT|CLI|$)|(^|_)(CACHE|BROKER|QUEUE|RESULT|SQS)_(URLS?|URI|HOST|DSN|BACKEND)$",
    re.IGNORECASE,
)
_URL_OF_A_STORE = re.compile(rf"(jdbc:)?({_STORES}|bolt|sentinel|sqs|beanstalkd?)\d?([+-]\w+)?:/", re.IGNORECASE)


def environment(own: Mapping[str, str]) -> dict[str, str]:
    """This process's variables, less any that lead to another database, cache or broker, beneath the task's own."""
    return {
        name: value
        for name, value in running.host_environment({}).items()
        if not (name in LOCAL_VARIABLES or _NAME_OF_A_STORE.search(name) or _URL_OF_A_STORE.match(value))
    } | dict(own)


@dataclass
class Agent:
    """One run of one command."""

    worktree: Worktree
    timeout: float
    idle_timeout: float | None
    progress: Progress
    tick: Callable[[float], None]
    """Is told often how long the command has run, and raises to end it."""
    is_idle: bool = False
    output: Output = Output(128 + signal.SIGINT)  # noqa: RUF009
    """Also if the run was cut short."""
    seconds: float = 0
    _began: float = 0
    _active: float = 0
    _files: object = None

    def run(self, argv: Sequence[str], variables: Mapping[str, str], stdin: int | None) -> Output:
        transcript = Transcript(self.progress)
        self._files = self._work() if self.idle_timeout else None

        def write(stream: int, piece: bytes) -> None:
            self._active = time.monotonic()
            transcript.write(stream, piece)

        try:
            self.output = launching.launch(
                argv, self.worktree.path, variables, stdin=stdin, write=write, is_time_up=self._is_time_up
            )
        finally:
            self.output = Output(self.output.exit_code, transcript.finish(), self.output.timed_out)
        return self.output

    def _is_time_up(self) -> bool:
        """Some agents print nothing until they are done, so one that changes files is not idle either."""
        now = time.monotonic()
        self._began = self._began or now
        self.seconds = now - self._began
        self.tick(self.seconds)
        if self.idle_timeout and now - max(self._active, self._began) >= self.idle_timeout:
            files = self._work()
            self.is_idle = files == self._files
            self._files = files
            self._active = now
        return self.is_idle or self.seconds >= self.timeout

    def _work(self) -> object:
        with suppress(OrchError):  # The agent may be in the middle of something that git does not like.
            return self.worktree.commit(), watch.files(self.worktree)
        return None
