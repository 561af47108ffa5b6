"""The Python API. The CLI, the MCP server and the pytest plugin are fronts on this class.

Each method imports what it needs, so that a quick command does not pay for the life cycle.
"""

from contextlib import suppress
from typing import Self

from orchestrator.api.daily import DailyUse
from orchestrator.api.data import Data
from orchestrator.api.lifecycle import LifeCycle
from orchestrator.core.errors import OrchError


class Environment(LifeCycle, Data, DailyUse):
    """One environment, which need not exist yet. Failures raise `OrchError`, with the receipt where there is one.

    As a context manager it is brought up, and taken down afterwards unless it was there before.
    """

    _is_temporary = False

    def __enter__(self) -> Self:
        self._is_temporary = not self.handle.inventory()
        try:
            self.up()
        except BaseException as error:
            with suppress(OrchError):
                if not (isinstance(error, OrchError) and error.code == "ownership-conflict"):
                    self.__exit__()
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._is_temporary:
                self.down()
        finally:
            self.close()
