"""An image build: its Dockerfile and the files that it can see."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from orchestrator import dockerfile, paths
from orchestrator.contract.services import Build
from orchestrator.errors import OrchError
from orchestrator.identity import digest
from orchestrator.lifecycle.plan import Plan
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

    def context(self, images: Mapping[str, str], labels: Mapping[str, str] = {}) -> IO[bytes]:
        """The tar to build from. The builder drops the two files of ours, since they are listed as ignored."""
        text = dockerfile.substitute(self.text, self.args, images)
        written = {
            DOCKERFILE: dockerfile.labelled(text, self.build.target, labels).encode(),
            ".dockerignore": f"{DOCKERFILE}\n.dockerignore\n".encode(),
        }
        return self.plan.source.freeze(self.files.manifest, [(self.build.context, "/")], written=written)
