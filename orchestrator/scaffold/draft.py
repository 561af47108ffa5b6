"""A contract on its way to being written."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.template import Template

SOURCES = r".*\.(py|[cm]?[jt]sx?|rb|go|prisma)|config/.*\.yml"


@dataclass(frozen=True)
class Install:
    """One way to install the dependencies, from the folder that lists them."""

    run: str
    inputs: list[str] | None
    check: str = ""
    wheels: str = ""
    todo: str = ""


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
    starter: str = ""
    source: Folder | None = None
    """Where the framework's code is, if a build's context is above it."""
    project: Folder | None = None
    """Where a starter's Python dependencies are listed."""
    installs: list[Install] = field(default_factory=list)
    """Further ways to install them."""
    tried_images: set[str] = field(default_factory=set)
    entry: str = ""
    """A FastAPI or Flask app, as `module:attribute`."""
    is_factory: bool = False
    python: str = "python"
    """How its image runs Python."""
    given: dict[str, str] = field(default_factory=dict)
    """The variables that the project's own files give the app."""
    sharing: list[str] = field(default_factory=list)
    """The Compose services that run the app's code, and so need its variables."""
    sidecars: dict[str, list[str]] = field(default_factory=dict)
    """Those that were added, with the variables that lead to each."""
    optional: dict[str, str] = field(default_factory=dict)
    """The services that the app can start without, each with the image that it runs or is built on, if any."""
    overrides: list[str] = field(default_factory=list)
    """What was put on top of Django's settings."""
    seeds: list[str] = field(default_factory=list)
    """Further commands that may make the fixture's account."""
    own_seed: str | None = None
    """The project's, which stays if no account can be made."""
    has_account: bool = False
    login_todo: str = ""
    proved_login: str | None = None

    @classmethod
    def start(cls, folder: Folder, starter: str, **facts: Any) -> "Draft":
        return cls(folder, Template().add(f"starters/{starter}"), starter=starter, **facts)

    @classmethod
    def around(cls, stack: "Draft | None", folder: Folder, starter: str) -> "Draft":
        """One that runs the project's own image, and knows what `stack` found out about the code in it."""
        facts = ("framework", "port", "dependencies", "database_url", "entry", "is_factory") if stack else ()
        return cls.start(
            folder, starter, source=stack and stack.folder, **{name: getattr(stack, name) for name in facts}
        )

    @property
    def code(self) -> Folder:
        return self.source or self.folder

    @property
    def is_python(self) -> bool:
        return self.framework in ("Django", "FastAPI", "Flask")

    def set_variable(self, name: str, value: str | None, comment: str = "") -> None:
        self.template.set(("app", "environment", name), value, comment)
        for service in self.sharing:
            self.template.set(("services", service, "environment", name), value)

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
