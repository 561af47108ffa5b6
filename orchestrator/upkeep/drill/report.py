"""What a drill showed."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.core import state
from orchestrator.core.receipt import Failure, Result, Target
from orchestrator.core.records import Record, now
from orchestrator.core.state import StateFolder
from orchestrator.version import __version__


@dataclass
class Report(Record):
    """The result of `drill`."""

    name: str
    """The contract's name."""
    folder: str
    """Holds `report.json`, `report.txt`, the steps' evidence under `logs`, and a folder for each environment."""
    environments: dict[str, str]
    """The IDs of `a` and `b`."""
    version: Literal[1] = 1
    orch_version: str = __version__
    time: str = field(default_factory=now)
    status: Literal["passed", "failed"] = "failed"
    steps: list[Result] = field(default_factory=list)
    receipts: dict[str, str] = field(default_factory=dict)
    """Where each environment's last receipt is."""
    limits: list[str] = field(default_factory=list)
    """What was not checked."""
    removed: list[Target] = field(default_factory=list)
    error: Failure | None = None

    def text(self) -> str:
        lines = [f"{step.status:8} {step.name:20} {step.summary}".rstrip() for step in self.steps]
        lines += [f"limit: {limit}" for limit in self.limits]
        lines += [f"receipt {side} {path}" for side, path in self.receipts.items()]
        return "\n".join([*lines, f"report {Path(self.folder, 'report.json')}"])

    def save_evidence(self, step: Result, text: str) -> Path:
        step.evidence_id = step.name
        log = Path(self.folder, "logs", f"{step.name}.log")
        log.parent.mkdir(exist_ok=True)
        log.write_text(f"{step.name}: {step.status}\n{step.summary}\n\n{text}\n", "utf-8", "replace")
        return log

    def save_receipt(self, side: str, own: StateFolder) -> None:
        """Copies the receipt and the evidence that it cites, unless the environment has gone."""
        if own.receipt.exists():
            for name in ("logs", "screenshots"):
                shutil.copytree(own.path / name, Path(self.folder, side, name), symlinks=True, dirs_exist_ok=True)
            self.receipts[side] = str(shutil.copy(own.receipt, Path(self.folder, side)))

    def save(self) -> None:
        state.write_json(Path(self.folder, "report.json"), self.to_json())
        heading = f"Collision drill of {self.name} at {self.time}: {self.status}"
        Path(self.folder, "report.txt").write_text(f"{heading}\n\n{self.text()}\n", "utf-8", "replace")
