import re

from orchestrator.core.events import ignore
from orchestrator.core.transcript import KEPT_BYTES, Transcript


def test_lines_and_characters_survive_any_chunking():
    lines = []
    transcript = Transcript(lines.append)
    for stream, data in [(1, b"caf\xc3"), (2, b"warning\r"), (2, b"\n"), (1, b"\xa9\n10%\r20%\rlast \xff")]:
        transcript.write(stream, data)
    assert transcript.finish() == "warning\r\ncafé\n10%\r20%\rlast \ufffd"
    assert lines == ["warning", "café", "10%", "20%", "last \ufffd"]


def test_long_output_keeps_whole_lines_of_both_ends_and_counts_the_rest():
    lines = [f"{number:0999}\n" for number in range(5000)]
    transcript = Transcript(ignore)
    for line in lines:
        transcript.write(1, line.encode())
    head, count, tail = re.split(r"\[(\d+) bytes left out]\n", transcript.finish())
    kept = KEPT_BYTES // 1000
    assert (head, tail) == ("".join(lines[:kept]), "".join(lines[-kept:]))
    assert len(head) + int(count) + len(tail) == 5_000_000


def test_output_without_any_newline_is_bounded_too():
    transcript = Transcript(ignore)
    for _ in range(200):
        transcript.write(1, b"x" * 50_000)
    assert 2 * KEPT_BYTES < len(transcript.finish()) < 2 * KEPT_BYTES + 100
