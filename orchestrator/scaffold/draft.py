"""A contract on its way to being written."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.template import Template

SOURCES = r".*\.(py|[cm]?[jt]sx?|rb|go|prisma)|config/.*\.yml"


@dataclass
class Draft:
    folder: Folder
    """The app's."""
    template: Template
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
        return cls(folder, Template().add(f"starters/{starter}"), **facts)

    def install(self, run: str, inputs: list[str] | None) -> None:
        """`inputs` are from the app's folder; None is every file."""
        self.template.set("install.run", run)
        if inputs is None:
            self.template.drop("install.inputs")
            hint = "list its `inputs`, so that it does not run again after each edit"
            self.template.keys["install"].comment = f"  # {hint}"
        else:
            self.template.set("install.inputs", list(dict.fromkeys(map(self.folder.from_root, inputs))))

    def serve(self, image: str, command: str | None = None) -> None:
        self.template.set("app.image", image)
        self.template.set("app.port", self.port)
        if command:
            self.template.set("app.command", command)
