import pytest

from orchestrator.core import dotenv
from orchestrator.core.errors import OrchError

TEXT = """A=1
# A comment
export B = two words # A remark
C="line one
line two"
D='# $kept'
E=${CANARY}
CANARY
EMPTY=
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_means_the_same_however_it_is_saved_and_asks_the_host_nothing(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("CANARY", "from the host")
    (tmp_path / ".env").write_text(TEXT, encoding=encoding, newline=newline)
    expected = {"A": "1", "B": "two words", "C": "line one\nline two", "D": "# $kept", "E": "${CANARY}", "EMPTY": ""}
    assert dotenv.read(tmp_path / ".env") == expected


@pytest.mark.parametrize(
    "line", [b'KEY="secret', b"KEY secret", b"KEY: secret", b"KEY=secret\xe9", b"K\0E\0Y\0=secret"]
)
def test_a_bad_line_is_named_by_its_number_alone(tmp_path, line):
    (tmp_path / ".env").write_bytes(b"A=1\n\n\n" + line + b"\nB=2\n")
    with pytest.raises(OrchError, match="line 4") as raised:
        dotenv.read(tmp_path / ".env")
    assert raised.value.code == "invalid-contract"
    assert "secret" not in raised.value.message


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(OrchError, match=r"\.env cannot be read"):
        dotenv.read(tmp_path / ".env")
