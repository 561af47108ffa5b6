"""What `install` gets, and the key that is made of it."""

import os
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from orchestrator.contract.steps import Install
from orchestrator.core.identity import digest
from orchestrator.git.source import Selection
from orchestrator.plan import lockfiles
from orchestrator.plan.plan import Plan
from orchestrator.plan.scope import Scope
from orchestrator.plan.services import ServicePlan

MOST_LISTS = 100
"""A step with more inputs has the project's code, which may read any variable."""
_OF_TOOLS = re.compile(
    r"(?:PIP|PIPENV|UV|POETRY|PDM|HATCH|CONDA|SETUPTOOLS|NPM|NODE|YARN|PNPM|COREPACK|BUN|BUNDLE|GEM|CARGO|RUSTUP"
    r"|COMPOSER|MIX|HEX|MAVEN|GRADLE|JAVA|DOTNET|NUGET|APT|DEBIAN|GIT|SSL|CURL|CMAKE|PKG_CONFIG|LD|LC|XDG|CGO"
    r"|PUPPETEER|PLAYWRIGHT|CYPRESS|PRISMA|SHARP|ELECTRON|HUSKY|VITE|NEXT|NUXT|REACT_APP)(?:_.*)?"
    r"|(?:PYTHON|RUBY|RUST).*|GO(?!OGLE)[A-Z0-9]+|.*(?:_PROXY|_CA_BUNDLE|_ENV|_SETTINGS_MODULE)"
    r"|(?:C|LIBRARY_|\w+_INCLUDE_)?PATH|(?:C|CPP|CXX|LD|MAKE|ARCH)FLAGS"
    r"|(?:.*_)?(?:BUILD|INSTALL|COMPILE|BINARY|MIRROR|REGISTRY|HOME)(?:_.*)?"
    r"|USER|LANG|TZ|TMPDIR|CI|CC|CXX|(?:PG|GDAL|GEOS)_CONFIG|SOURCE_DATE_EPOCH",
    re.IGNORECASE,
)
"""The variables that package managers, compilers and the packages' own install scripts read."""


@dataclass(frozen=True, kw_only=True)
class _Narrowed(Scope):
    only: Collection[str]

    def variables(self, service: ServicePlan) -> dict[str, str]:
        return {name: value for name, value in super().variables(service).items() if name in self.only}


@dataclass(frozen=True)
class InstallPlan:
    plan: Plan
    step: Install
    inputs: Selection

    @cached_property
    def commands(self) -> list[str]:
        return [
            each if isinstance(each, str) else shlex.join(each) for each in (self.step.check, self.step.run) if each
        ]

    @cached_property
    def scope(self) -> Scope:
        """It has only the variables that tools read, and those that a command or an input names."""
        whole = self.plan.cached
        if self._may_run_the_app:
            return whole
        texts = [command.encode() for command in self.commands]
        for name in self.inputs.manifest:
            content = self.plan.source.read(name)
            texts.append(
                content + content.upper() if name.endswith(".py") else content
            )  # Settings classes spell them in lower case.
        names = whole.variables(self.plan.app)
        kept = [name for name in names if _OF_TOOLS.fullmatch(name) or any(_names(text, name) for text in texts)]
        return _Narrowed(**vars(whole), only=kept)

    @cached_property
    def setting(self) -> str:
        """The hash of all that it gets but its files and its image."""
        app = self.plan.app
        commands = [self.scope.command(each, app) for each in (self.step.check, self.step.run) if each]
        place = [app.workdir, app.places, app.spec.user, os.getuid(), os.getgid()]
        return digest(commands, self.step.outputs, self.step.wheels, self.scope.variables(app), place)

    @cached_property
    def key(self) -> str:
        return digest(self.setting, self.inputs.digest)

    @cached_property
    def locked(self) -> lockfiles.Locked | None:
        """None unless it does nothing but install what its lockfiles pin."""
        return lockfiles.read(self.commands, self.plan.app, self.inputs, self.plan.source.read)

    @property
    def _may_run_the_app(self) -> bool:
        has_its_code = self.step.inputs is None or bool(self.plan.app.spec.build)
        return len(self.inputs.manifest) > MOST_LISTS or (
            has_its_code and not all(map(lockfiles.is_plain, self.commands))
        )


def _names(text: bytes, variable: str) -> bool:
    name = os.fsencode(variable)
    return name in text and bool(re.search(rb"(?<!\w)%s(?!\w)" % re.escape(name), text))
