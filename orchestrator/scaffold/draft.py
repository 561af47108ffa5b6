"""A contract on its way to being written."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.sheet import Sheet

SOURCES = r".*\.(py|[cm]?[jt]sx?|rb|go|prisma)|config/.*\.yml"


@dataclass
class Draft:
    folder: Folder
    """The app's."""
    sheet: Sheet
    guessed: list[str] = field(default_factory=list)
    todo: list[str] = field(default_factory=list)
    framework: str = ""
    port: int = 8000
    dependencies: str = ""
    """The text of its manifests, in lower case."""
    database_url: str = ""
    """Set where the driver needs another form than orch's own."""
    checks: list[dict[str, Any]] = field(default_factory=list)
    """Those that the framework implies. With none, the app's routes are searched."""

    @classmethod
    def start(cls, folder: Folder, starter: str, **facts: Any) -> "Draft":
        return cls(folder, Sheet().add(f"starters/{starter}"), **facts)

    def install(self, run: str, inputs: list[str] | None) -> None:
        """`inputs` are from the app's folder; None is every file."""
        self.sheet.set("install.run", run)
        if inputs is None:
            self.sheet.drop("install.inputs")
            self.sheet.keys["install"].comment = "  # list its `inputs`, so that it does not run again after each edit"
        else:
            self.sheet.set("install.inputs", list(dict.fromkeys(map(self.folder.from_root, inputs))))

    def serve(self, image: str, command: str | None = None) -> None:
        self.sheet.set("app.image", image)
        self.sheet.set("app.port", self.port)
        if command:
            self.sheet.set("app.command", command)
