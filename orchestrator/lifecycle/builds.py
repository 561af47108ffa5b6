"""An image build: its Dockerfile and the files that it can see."""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from orchestrator import dockerfile, paths
from orchestrator.contract.services import Build
from orchestrator.errors import OrchError
from orchestrator.identity import digest
from orchestrator.lifecycle.plan import Plan
from orchestrator.members import Member
from orchestrator.source import Selection

DOCKERFILE = ".orch.Dockerfile"
_DEPENDENCY_LISTS = re.compile(
    r"(?:^|/)(?:.*\.lock|.*-lock\.(?:json|yaml)|requirements.*\.txt|requirements/.*|package\.json|pyproject\.toml"
    r"|Gemfile|Pipfile|go\.(?:mod|sum)|Cargo\.toml|composer\.json|pom\.xml|mix\.exs|.*entrypoint.*)$"
)


@dataclass(frozen=True)
class Blueprint:
    plan: Plan
    build: Build

    @cached_property
    def text(self) -> str:
        name = posixpath.normpath(posixpath.join(self.build.context, self.build.dockerfile))
        if not self.plan.path(name).is_file():
            raise OrchError("invalid-contract", f"There is no {name} to build from.", "Fix `build` in the contract.")
        return self.plan.path(name).read_text(encoding="utf-8-sig", errors="replace")

    @cached_property
    def args(self) -> dict[str, str]:
        return {name: self.plan.cached.expand(value) for name, value in self.build.args.items()}

    @cached_property
    def bases(self) -> list[str]:
        return dockerfile.base_images(self.text, self.args)

    @cached_property
    def files(self) -> Selection:
        """Those in the context that neither git nor `.dockerignore` ignores."""
        from docker.utils.build import PatternMatcher

        context = self.build.context
        found = self.plan.source.select([context], without=[self.plan.loaded.path.name])
        lists = [self.plan.path(f"{context}/{name}.dockerignore") for name in (self.build.dockerfile, "")]
        rules = next((path.read_text(encoding="utf-8-sig", errors="replace") for path in lists if path.is_file()), "")
        if not (patterns := [line.strip() for line in rules.splitlines() if line.strip() and line[0] != "#"]):
            return found
        matcher: Any = PatternMatcher(patterns)
        kept = {
            name: facts for name, facts in found.manifest.items() if not matcher.matches(paths.beneath(name, context))
        }
        return Selection.of(kept)

    @cached_property
    def digest(self) -> str:
        return digest(self.text, self.args, self.build.target, self.build.context, self.files.digest)

    @cached_property
    def lasting_digest(self) -> str:
        """Leaves out all files but those that list dependencies."""
        lists = {name: facts for name, facts in self.files.manifest.items() if _DEPENDENCY_LISTS.search(name)}
        return digest(self.text, self.args, self.build.target, self.build.context, lists)

    def exposed(self, member: Member) -> Selection:
        """The files that reach the service through its image: all that the build takes, but what a mount hides."""
        manifest = self.files.manifest
        names: set[str] = set()
        for copy in dict.fromkeys(dockerfile.copies(self.text, self.args, self.build.target)):
            source = posixpath.normpath(posixpath.join(self.build.context, copy.source))
            is_hidden = _lands_in(source, copy.destination, [bind.target for bind in member.binds])
            is_in_volume = _lands_in(source, copy.destination, [*member.data, *member.dependencies])
            taken = filter(paths.matcher([source]), manifest)
            names.update(name for name in taken if is_in_volume(name) or not is_hidden(name))
        return Selection.of({name: manifest[name] for name in names})

    def context(self, images: Mapping[str, str], labels: Mapping[str, str] = {}) -> IO[bytes]:
        """The tar to build from. The builder drops the two files of ours, since they are listed as ignored."""
        text = dockerfile.substitute(self.text, self.args, images)
        written = {
            DOCKERFILE: dockerfile.labelled(text, self.build.target, labels).encode(),
            ".dockerignore": f"{DOCKERFILE}\n.dockerignore\n".encode(),
        }
        return self.plan.source.freeze(self.files.manifest, [(self.build.context, "/")], written=written)


def _lands_in(source: str, destination: str | None, folders: Iterable[str]) -> Callable[[str], object]:
    """Tests whether a file that is copied from `source` ends up in one of the container's `folders`."""
    patterns = []
    for folder in folders:
        if destination and paths.beneath(destination, folder) is not None:
            patterns.append(source)
        elif destination and (rest := paths.beneath(folder, destination)):
            patterns.append(posixpath.normpath(posixpath.join(source, rest)))
    return paths.matcher(patterns)
