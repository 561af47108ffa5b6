"""Ends a command in a container. No runtime can, so each carries a tag in its environment, which a script looks for."""

from pathlib import Path

TAG_VARIABLE = "ORCH_EXEC"
SCRIPT_SECONDS = 30


def argv(*arguments: str) -> list[str]:
    return ["sh", "-c", Path(__file__).with_name("end.sh").read_text(encoding="utf-8"), "orch-end", *arguments]
