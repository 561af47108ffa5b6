"""The image that each service runs: named, built from a Dockerfile, or with the install on top."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.core import cache
from orchestrator.core.concurrency import Once
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP, DATABASE
from orchestrator.lifecycle.images import retention, way_out
from orchestrator.lifecycle.images.installer import PHASE, Installer
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.step_runner import StepRunner, failed, shown
from orchestrator.plan import builds, dockerfile, foreign
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime.cached_images import STAGE, CachedImage
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.specs import BuildSpec
from orchestrator.runtime.states import Image


@dataclass
class Images:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    runner: StepRunner
    bases: Mapping[str, Image]

    def __post_init__(self) -> None:
        self.plan = self.keys.plan
        self.of = Once(self.run.background, self._of)
        """The image that the service with some role runs, built if need be."""
        self.check_requirements = Once(self.run.background, self._check_requirements)
        self.reserve = Once(self.run.background, lambda: retention.reserve(self.plan, self._tags()))
        """Comes before a run looks for an image, so that no other run removes the one that it finds."""
        self.built = Once(self.run.background, self._build)
        self.installed = Once(self.run.background, self._install)

    @property
    def database(self) -> Image:
        """The database's image, built if need be."""
        return self.built(DATABASE) if DATABASE in self.keys.builds else self.bases[self.plan.contract.database.image]

    def is_up_to_date(self, role: str) -> bool:
        """Whether the service's container was made from the image and the settings that it would get now."""
        service = self.plan.services[role]
        facts = self.provisioner.inventory.facts.get(role)
        is_rebuilt = self.run.request.no_cache and (service.has_app_image or service.spec.build)
        return bool(facts and facts.fingerprint == self.keys.fingerprint(service)) and not is_rebuilt

    def trim(self) -> None:
        """Only a run that has added an image looks for ones to remove."""
        reused = self.run.receipt.reused
        if not all(was_there for name, was_there in reused.items() if name.startswith(("build", "install"))):
            for target in retention.trim(self.run.runtime, self.plan.folder.repository, len(self._tags())):
                self.run.log("start", f"image {target.name}: {target.result}")

    def _of(self, role: str) -> Image:
        service = self.plan.services[role]
        image = self.installed() if service.has_app_image and self.plan.has_install else self._base(role)
        if service.spec.build:  # A named image's variables were judged with the plan.
            foreign.refuse_in_image(self.plan, service, image.variables)
        return image

    def _base(self, role: str) -> Image:
        if role not in self.keys.builds:
            return self.bases[self.plan.services[role].spec.image or ""]
        return self.built(next(other for other, build in self.keys.builds.items() if build is self.keys.builds[role]))

    def _build(self, role: str) -> Image:
        owner = role if role == DATABASE else self.plan.services[role].image_owner
        return self._obtain(f"build {owner}", self._cached_build(role), partial(self._make_build, role))

    def _make_build(self, role: str, cached: CachedImage) -> None:
        build = self.keys.builds[role]
        labels = cached.entry.labels()
        # The classic builder spends a step on each label that it is given, and only one on a LABEL line.
        inline = {name: value for name, value in labels.items() if value.isprintable()}
        of_stages = {name: replace(cached.entry, kind=STAGE).labels()[name] for name in inline}
        way = way_out.of(self.run, self.plan.settings, build.text)
        text = way_out.trusting(build, self.provisioner, way)
        with build.context(text, inline, of_stages) as context:
            spec = BuildSpec(
                context,
                builds.DOCKERFILE,
                cached.tag,
                args=build.args,
                target=build.build.target,
                platform=build.platform,
                labels={name: labels[name] for name in labels.keys() - inline},
                no_cache=self.run.request.no_cache,
                buildkit=dockerfile.needs_buildkit(build.text),
                proxies=way.proxy_variables(),
            )
            self.run.runtime.build(spec, self.run.progress(PHASE))

    def _cached_build(self, role: str) -> CachedImage:
        key = self.keys.database_key if role == DATABASE else self.keys.base_key(self.plan.services[role])
        return self._cached("build", key)

    def _install(self) -> Image:
        return self._obtain("install", self._cached("install", self.keys.image_key(self.plan.app)), self._make_install)

    def _make_install(self, cached: CachedImage) -> None:
        Installer(self.run, self.keys, self.runner).make(cached, lambda: self._base(APP).id, self.check_requirements)

    def _obtain(self, name: str, cached: CachedImage, make: Callable[[CachedImage], None]) -> Image:
        self.reserve()
        try:
            image, is_reused = cached.obtain(lambda: make(cached), rebuild=self.run.request.no_cache)
        except OrchError as error:
            error.phase = PHASE  # The fixture may be the first to hear of it.
            way_out.explain(error)
            raise
        self.run.receipt.reused[name] = is_reused
        self.run.log(PHASE, f"{name}: {'reused' if is_reused else 'built'} {cached.tag}")
        return image

    def _check_requirements(self) -> None:
        if not self.plan.contract.requires:
            return
        is_known = not self.run.request.no_cache and cache.verdict(self.keys.requires_key) == "met"
        self.run.receipt.reused["requires"] = is_known
        if is_known:
            return
        container = self.runner.open("requires", self._base(APP).id)
        for each in self.plan.contract.requires:
            output = self.runner.step(container, PHASE, each.run, self.plan.cached, each.timeout, workdir="/")
            repair = "Name an image that has it under `app.image`, or correct `requires`."
            if output.exit_code:
                raise failed("runtime-missing", each.run, output, repair, " The app's image lacks this runtime.")
            if each.expect.text and each.expect.text not in output.text:
                message = f"`{shown(each.run)}` did not print {each.expect.text!r} in the app's image."
                raise OrchError("runtime-missing", message, repair, output=output.text)
        cache.keep_verdict(self.keys.requires_key, "met")

    def _cached(self, kind: str, key: str) -> CachedImage:
        return CachedImage(self.run.runtime, self.provisioner.cache_entry(kind, key))

    def _tags(self) -> list[str]:
        tags = {self._cached_build(role).tag for role in self.keys.builds}
        if self.plan.has_install:
            tags.add(self._cached("install", self.keys.image_key(self.plan.app)).tag)
        return sorted(tags)
