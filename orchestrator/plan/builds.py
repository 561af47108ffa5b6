"""An image build: its Dockerfile and the files that it can see."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from orchestrator.contract.services import Build
from orchestrator.core import paths, secrets
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.core.roles import DATABASE
from orchestrator.git.source import Selection
from orchestrator.plan import dockerfile
from orchestrator.plan.plan import Plan
from orchestrator.plan.services import ServicePlan

DOCKERFILE = ".orch.Dockerfile"
_DEPENDENCY_LISTS = re.compile(
    r"(?:^|/)(?:.*\.lock|.*-lock\.(?:json|yaml)|requirements.*\.txt|requirements/.*|package\.json|pyproject\.toml"
    r"|Gemfile|Pipfile|go\.(?:mod|sum)|Cargo\.toml|composer\.json|pom\.xml|mix\.exs|.*entrypoint.*)$"
)
_CREDENTIALS = re.compile(
    r"(?:^|/)(?:\.(?:npmrc|netrc|pgpass|pypirc)|id_(?:rsa|ecdsa|ed25519)|[^/]*\.(?:key|p12|pfx|jks)|[^/]*key[^/]*\.pem"
    r"|[^/]*(?:secret|credential|token|password|service.account)s?(?:\.(?:json|ya?ml|toml|ini|txt))?)$"
    r"|(?:^|/)\.?secrets/"
)


@dataclass(frozen=True)
class ImageBuild:
    plan: Plan
    build: Build
    platform: str | None = None
    only_copied: bool = False
    """Its context is cut down to what the Dockerfile takes. An edit to the app must not replace the database."""

    @cached_property
    def text(self) -> str:
        return read_dockerfile(self.plan.path, self.build)

    @cached_property
    def args(self) -> dict[str, str]:
        return {name: self.plan.cached.expand(value) for name, value in self.build.args.items()}

    @cached_property
    def bases(self) -> list[str]:
        return dockerfile.base_images(self.text, self.args)

    @cached_property
    def _copies(self) -> list[dockerfile.Copy]:
        """Their sources are counted from the worktree's root."""
        found = dict.fromkeys(dockerfile.copies(self.text, self.args, self.build.target))
        inside = [each for each in found if each.source.partition("/")[0] != ".."]
        return [replace(each, source=posixpath.normpath(f"{self.build.context}/{each.source}")) for each in inside]

    @cached_property
    def _ignored(self) -> list[str]:
        """The files of the paths that the Dockerfile names and git ignores whole, such as `dist`."""
        source = self.plan.source
        named = [each.source for each in self._copies if not paths.is_glob(each.source)]
        ignored = [name for name in named if not source.has_match(name)]
        return [*ignored, *source.files_in(ignored)]

    @cached_property
    def files(self) -> Selection:
        """Those in the context that `.dockerignore` lets in. One that git ignores counts only if a COPY names it."""
        from docker.utils.build import PatternMatcher

        context = self.build.context
        found = self.plan.source.select([context], also=self._ignored, without=[self.plan.loaded.path.name])
        if self.only_copied:
            is_copied = paths.matcher([each.source for each in self._copies])
            found = Selection.of({name: facts for name, facts in found.manifest.items() if is_copied(name)})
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
        return digest(
            self.text, self.args, self.build.target, self.build.context, self.files.digest, *self._for_platform
        )

    @cached_property
    def lasting_digest(self) -> str:
        """Leaves out all files but those that list dependencies."""
        lists = {name: facts for name, facts in self.files.manifest.items() if _DEPENDENCY_LISTS.search(name)}
        return digest(self.text, self.args, self.build.target, self.build.context, lists, *self._for_platform)

    @property
    def _for_platform(self) -> list[str]:
        return [self.platform] if self.platform else []

    def exposed(self, service: ServicePlan) -> Selection:
        """The files that reach the service through its image: all that the build takes, but what a mount hides."""
        manifest = self.files.manifest
        names: set[str] = set()
        for copy in self._copies:
            is_hidden = _lands_in(copy, [bind.target for bind in service.binds])
            is_in_volume = _lands_in(copy, [*service.data, *service.dependencies])
            taken = filter(paths.matcher([copy.source]), manifest)
            names.update(name for name in taken if is_in_volume(name) or not is_hidden(name))
        return Selection.of({name: manifest[name] for name in names})

    def context(self, text: str, labels: Mapping[str, str], of_stages: Mapping[str, str]) -> IO[bytes]:
        """The tar to build from. The builder drops the two files of ours, since they are listed as ignored."""
        self._refuse_secrets()
        text = dockerfile.with_plain_folders(dockerfile.substitute(text, self.args, self.plan.settings.images))
        for stage in dockerfile.side_stages(text, self.build.target) if labels else ():
            text = dockerfile.labelled(text, stage, of_stages)
        written = {
            DOCKERFILE: dockerfile.labelled(text, self.build.target, labels).encode(),
            ".dockerignore": f"{DOCKERFILE}\n.dockerignore\n".encode(),
        }
        return self.plan.source.freeze(self.files.manifest, [(self.build.context, "/")], written=written)

    def _refuse_secrets(self) -> None:
        """A file is often ignored because it holds one, and the image is cached for every worktree of the clone."""
        plan = self.plan
        values = [
            os.fsencode(each) for each in {*plan.file_secrets, *secrets.among(plan.secrets, declared=plan.secrets)}
        ]
        for name in filter(self.files.manifest.__contains__, self._ignored):
            content = plan.source.read(name)
            if paths.is_dotenv(name) or _CREDENTIALS.search(name) or any(value in content for value in values):
                raise OrchError(
                    "invalid-contract",
                    f"The Dockerfile copies {name}, which git ignores and which may hold a secret. Images are cached.",
                    "Take it out of the build, and give it to the service under `volumes` or `env_file`.",
                )


def read_dockerfile(path: Callable[[str], Path], build: Build) -> str:
    name = posixpath.normpath(posixpath.join(build.context, build.dockerfile))
    if not path(name).is_file():
        raise OrchError("invalid-contract", f"There is no {name} to build from.", "Fix `build` in the contract.")
    return path(name).read_text(encoding="utf-8-sig", errors="replace")


def of(plan: Plan) -> dict[str, ImageBuild]:
    """By role, for the services that are built. Those with the same build share it."""
    specs = {role: service.spec for role, service in plan.services.items()}
    declared = {role: (spec.build, spec.platform) for role, spec in specs.items() if spec.build}
    shared = {repr(each): ImageBuild(plan, *each) for each in declared.values()}
    found = {role: shared[repr(each)] for role, each in declared.items()}
    database = plan.contract.database
    if database.build:
        found[DATABASE] = ImageBuild(plan, database.build, database.platform, only_copied=True)
        if not found[DATABASE].bases:
            raise OrchError(
                "invalid-contract", "The database's Dockerfile starts from no image.", "Start from `postgres`."
            )
    return found


def _lands_in(copy: dockerfile.Copy, folders: Iterable[str]) -> Callable[[str], object]:
    """Tests whether a copied file ends up in one of the container's `folders`."""
    patterns = []
    for folder in folders:
        if copy.destination and paths.beneath(copy.destination, folder) is not None:
            patterns.append(copy.source)
        elif copy.destination and (rest := paths.beneath(folder, copy.destination)):
            patterns.append(posixpath.normpath(f"{copy.source}/{rest}"))
    return paths.matcher(patterns)
