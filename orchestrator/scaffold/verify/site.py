"""The running app, seen through the client and the rules that the contract's checks use."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from requests import Request

from orchestrator.api import Environment
from orchestrator.checks.attempt import Attempt, Failed, Session
from orchestrator.checks.client import Answer, Client
from orchestrator.checks.forms import fill
from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Target
from orchestrator.contract.checks import Check
from orchestrator.core.roles import APP

Checks = list[dict[str, Any]]
CHANGES_STATE = re.compile(r"out\b|delete|remove|reset|clear|update|create|toggle|debug|admin")


class Site:
    def __init__(self, target: Target, pause: float = 0) -> None:
        """`pause` is the seconds before each request or check."""
        self._pause = pause
        self.is_throttled = False
        self._target = target
        self._pages: dict[str, Answer | None] = {}
        self.last_failure = ""
        self.crashes: list[Answer] = []
        """The answers of 500 to a password."""
        self.url = target.urls[APP]

    @classmethod
    def of(cls, environment: Environment, url: str, pause: float) -> "Site":
        direct = urlsplit(environment.url())
        address = (direct.hostname or "", direct.port or 80)
        unused = environment.handle.folder.path

        def execute(service: str, argv: Sequence[str], *_: object) -> Any:
            return environment.exec(argv, service=service)

        return cls(Target({APP: url}, lambda _: address, environment.connect, execute, {}, unused, unused), pause)

    def get(self, path: str) -> Answer | None:
        """What a visitor who has not logged in ends up at."""
        if path not in self._pages:
            self._pages[path] = self.send(Client(), Request("GET", self.url + path))
        return self._pages[path]

    def send(self, client: Client, request: Request) -> Answer | None:
        """None if there is no answer, or it leads out of the environment."""
        time.sleep(self._pause)
        try:
            answer = client.fetch(request, self._attempt())[-1]
        except (Failed, TimeoutError) as failure:
            self.last_failure = str(failure)
            return None
        self.is_throttled |= answer.status == 429
        if answer.status == 500 and (request.data or request.json):
            self.crashes.append(answer)
        return answer

    def submit(self, path: str, values: dict[str, str]) -> Answer | None:
        """Where a new visitor ends up after sending the page's form."""
        client = Client()
        if page := self.send(client, Request("GET", self.url + path)):
            with suppress(Failed):
                return self.send(client, fill(page, self._attempt(), values, None, None))
        return None

    def _attempt(self) -> Attempt:
        return Attempt(Check.read({"name": "explore", "http": "/"}), self._target, Session())

    def passes(self, checks: Checks) -> bool:
        time.sleep(self._pause * len(checks))
        with Checker(self._target) as checker:
            return all(checker.run(Check.read(check)).passed for check in checks)


def place(answer: Answer) -> str:
    return str(urlsplit(answer.request.url).path or "/")
