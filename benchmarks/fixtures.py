"""What the benchmarks borrow from the tests."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType


def from_tests(name: str) -> ModuleType:
    """A module of tests/support."""
    if (tests := str(Path(__file__).parents[1] / "tests")) not in sys.path:
        sys.path.append(tests)
    return import_module(f"support.{name}")
