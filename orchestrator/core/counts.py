"""Reads how many tests passed, failed and were skipped from the summary that a test runner prints."""

import re
from collections import Counter
from dataclasses import dataclass

from orchestrator.core.records import Record

_COLOUR = re.compile(r"\x1b\[[0-9;]*m|\r")
_SUMMARIES = re.compile(
    r"""^(?: =*\ ?\d+\ [a-z]+(?:,\ \d+\ [a-z]+)*\ in\ [\d.]+s.*                  # pytest
           | \ *Tests:?\ +\d+\ .*                                                # Jest, Vitest
           | \ +\d+\ (?:passing|failing|pending|passed|failed|skipped)(?:\ \(.*\))?  # Mocha, Playwright
           | \d+\ (?:examples?|runs|tests?),\ .*failure.*                        # RSpec, Minitest, ExUnit
           | test\ result:\ .*                                                   # Cargo
         )$""",
    re.VERBOSE | re.MULTILINE,
)
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\n\n(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_NODE = re.compile(r"^[#\u2139] (pass|fail|cancelled|skipped|todo) (\d+)$", re.MULTILINE)
_GO = re.compile(r"^\s*--- (PASS|FAIL|SKIP):", re.MULTILINE)
_KINDS = {
    "passed": re.compile(r"pass(ed|ing)?"),
    "failed": re.compile(r"fail(ed|ing|ures?)?|errors?|cancelled"),
    "skipped": re.compile(r"skip(ped|s)?|pending|todo|ignored|xfailed|expected failures"),
    "total": re.compile(r"examples?|runs|tests?"),
}


@dataclass
class Counts(Record):
    passed: int
    failed: int
    skipped: int

    def __str__(self) -> str:
        return f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"


def read(output: str) -> Counts | None:
    """The sum of all the summaries in it, if it has any."""
    text = _COLOUR.sub("", output)
    words = [pair for line in _SUMMARIES.findall(text) for pair in re.findall(r"(\d+) ([a-z]+)", line)]
    for total, outcome in _UNITTEST.findall(text):
        words += [(total, "tests"), *((number, word) for word, number in re.findall(r"(\w[\w ]*)=(\d+)", outcome))]
    words += [(number, word) for word, number in _NODE.findall(text)]
    words += [("1", word.lower()) for word in _GO.findall(text)]
    if not words:
        return None
    found: Counter[str] = Counter()
    for number, word in words:
        found.update({kind: int(number) for kind, names in _KINDS.items() if names.fullmatch(word)})
    unnamed = max(found["total"] - found["failed"] - found["skipped"], 0)
    return Counts(found["passed"] + unnamed, found["failed"], found["skipped"])
