import pytest

from orchestrator.core.counts import Counts, read


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("\x1b[31m=== 1 failed, 3 passed, 2 skipped, 4 warnings in 0.12s ===\x1b[0m\r\n", (3, 1, 2)),
        ("..\n2 passed in 61.01s (0:01:01)\n", (2, 0, 0)),
        ("Ran 6 tests in 0.001s\n\nFAILED (failures=1, errors=1, skipped=1, expected failures=1)\n", (2, 2, 2)),
        ("Ran 1 test in 0.000s\n\nOK\nRan 2 tests in 0.000s\n\nOK (skipped=2)\n", (1, 0, 2)),
        ("Test Suites: 2 passed, 2 total\nTests:       1 failed, 4 passed, 5 total\n", (4, 1, 0)),
        (" Test Files  1 passed (1)\n      Tests  2 passed | 1 skipped (3)\n", (2, 0, 1)),
        ("  7 passing (9ms)\n  1 pending\n  2 failing\n", (7, 2, 1)),
        ("# tests 3\n# pass 2\n# fail 1\n# skipped 0\n", (2, 1, 0)),
        ("5 examples, 1 failure, 1 pending\n", (3, 1, 1)),
        ("4 runs, 9 assertions, 0 failures, 1 errors, 0 skips\n", (3, 1, 0)),
        ("--- PASS: TestA (0.00s)\n--- SKIP: TestB (0.00s)\nPASS\n", (1, 0, 1)),
        ("All 3 passed, I promise.\n", None),
    ],
)
def test_a_runners_summary_is_read(output, expected):
    assert read(output) == (expected and Counts(*expected))
