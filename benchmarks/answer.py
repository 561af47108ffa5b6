"""The one HTTP answer at which every side ends. The peers' processes import this, so it stays light."""

import http.client
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

PATIENCE = 600
POLL = 0.02


class WrongAnswer(Exception):
    pass


class Answer(NamedTuple):
    path: str
    text: str
    """Something that the page can only have from the database."""
    headers: Mapping[str, str] = {}

    def as_check(self) -> dict[str, object]:
        """For a contract's `verify`."""
        return {
            "name": "answer",
            "http": {"path": self.path, "headers": dict(self.headers)},
            "expect": {"text": self.text},
        }

    def check(self, port: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
            connection.request("GET", self.path, headers=self.headers)
            response = connection.getresponse()
            page = response.read().decode(errors="replace")
        if response.status != 200 or self.text not in page:
            raise WrongAnswer(f"{self.path} gave {response.status}, and should show {self.text!r}: {page[:300]}")

    def wait(self, port: int, is_running: Callable[[], bool]) -> None:
        """Polls until the answer is right. `is_running` costs the engine time, so it is asked once a second."""
        start = asked = time.monotonic()
        while True:
            try:
                return self.check(port)
            except (OSError, http.client.HTTPException, WrongAnswer):
                if (now := time.monotonic()) - asked > 1:
                    asked = now
                    if now - start > PATIENCE or not is_running():
                        raise
            time.sleep(POLL)
