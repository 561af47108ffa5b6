"""The second phase: builds images, checks the runtime, and installs the dependencies into a cached image."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from orchestrator.contract.steps import Install
from orchestrator.core import cache, paths
from orchestrator.core.errors import Code, OrchError
from orchestrator.core.output import Output
from orchestrator.core.records import Json
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.images import retention
from orchestrator.lifecycle.job import Job
from orchestrator.lifecycle.services import specs
from orchestrator.lifecycle.step_container import NOT_FOUND, StepContainer, crlf_hint, failed, shown
from orchestrator.plan import builds, dockerfile, foreign
from orchestrator.plan.scope import HOME
from orchestrator.plan.services import ServicePlan
from orchestrator.runtime.docker import images
from orchestrator.runtime.inventory import variables_of

PHASE = "install"
DOWNLOADS = "/downloads"
WHEELS = "/orch/wheels"
# How installers that check the lockfile themselves say that it is out of date.
_MISMATCH = re.compile(
    "lockfile.* needs to be updated|are in sync|OUTDATED_LOCKFILE|lockfile would have been modified"
    "|pyproject.toml changed significantly|DO NOT MATCH THE HASHES|lockfile can't be updated|updates to go.mod needed"
)


def install(job: Job) -> None:
    """A service that is already there and up to date needs no image, so none is built for it."""
    from orchestrator.lifecycle.volumes import mounts

    with job.run.phase(PHASE):
        retention.reserve(job)
        needed = [service for service in job.plan.services.values() if not is_up_to_date(job, service)]
        work = [job.tasks.once(("image of", each.role), partial(image_of, job, each)) for each in needed]
        _check_requirements(job)
        job.tasks.wait_for(work)
        mounts.prepare(job)


def is_up_to_date(job: Job, service: ServicePlan) -> bool:
    facts = job.plan.live.get(service.role)
    is_rebuilt = job.request.no_cache and (service.has_app_image or service.spec.build)
    return bool(facts and facts.fingerprint == specs.fingerprint(job, service)) and not is_rebuilt


def image_of(job: Job, service: ServicePlan) -> Json:
    """The image that a service runs, built if need be."""
    contract = job.plan.contract
    if service.has_app_image and (contract.install or contract.downloads):
        image = _cached(job, "install", job.recipes.image_key(job.plan.app), _install)
    else:
        image = _base(job, service)
    if service.spec.build:  # A named image's variables were judged with the plan.
        foreign.refuse_in_image(job.plan, service, variables_of(image))
    return image


def _cached(job: Job, name: str, key: str, build: Callable[[Job, cache.CachedImage], None]) -> Json:
    def obtain() -> Json:
        retention.reserve(job)
        entry = job.cached(name.partition(" ")[0], key)
        try:
            image, job.run.receipt.reused[name] = entry.obtain(lambda: build(job, entry), rebuild=job.request.no_cache)
        except OrchError as error:
            error.phase = PHASE  # The fixture may be the first to hear of it.
            raise
        job.run.log(PHASE, f"{name}: {'reused' if job.run.receipt.reused[name] else 'built'} {entry.tag}")
        return image

    return job.tasks.once(key, obtain).result()


def _base(job: Job, service: ServicePlan) -> Json:
    if not (blueprint := job.recipes.blueprints.get(service.role)):
        assert service.spec.image
        return job.recipes.bases[service.spec.image]

    def build(job: Job, entry: cache.CachedImage) -> None:
        labels = entry.entry.labels()
        # The classic builder spends a step on each label that it is given, and only one on a LABEL line.
        inline = {name: value for name, value in labels.items() if value.isprintable()}
        with blueprint.context(job.plan.settings.images, inline) as context:
            images.build(
                job.engine.connection,
                context,
                dockerfile=builds.DOCKERFILE,
                tag=entry.tag,
                args=blueprint.args,
                target=blueprint.build.target,
                labels={name: labels[name] for name in labels.keys() - inline},
                no_cache=job.request.no_cache,
                buildkit=dockerfile.needs_buildkit(blueprint.text),
                progress=job.run.progress(PHASE),
            )

    return _cached(job, f"build {service.image_owner}", job.recipes.base_key(service), build)


def _check_requirements(job: Job) -> None:
    def check() -> None:
        key = job.recipes.requires_key
        job.run.receipt.reused["requires"] = known = not job.request.no_cache and cache.verdict(key) == "met"
        if known:
            return
        bench = StepContainer.open(job, "requires", _base(job, job.plan.app))
        for each in job.plan.contract.requires:
            output = bench.step(PHASE, each.run, job.plan.cached, each.timeout, workdir="/")
            repair = "Name an image that has it under `app.image`, or correct `requires`."
            if output.exit_code:
                raise failed("runtime-missing", each.run, output, repair, " The app's image lacks this runtime.")
            if each.expect.text and each.expect.text not in output.text:
                message = f"`{shown(each.run)}` did not print {each.expect.text!r} in the app's image."
                raise OrchError("runtime-missing", message, repair, output=output.text)
        cache.keep_verdict(key, "met")

    if job.plan.contract.requires:
        job.tasks.once("requires", check).result()


def _install(job: Job, entry: cache.CachedImage) -> None:
    plan, step, app = job.plan, job.plan.contract.install, job.plan.app
    places = [(bind.source, bind.target) for bind in app.binds]
    inputs = job.recipes.inputs(step).manifest if step else {}
    folders = [*(bind.target for bind in app.binds if bind.source not in inputs), app.workdir]
    lock = plan.source.read(step.wheels) if step and step.wheels in inputs else None
    base = _base(job, app)
    with plan.source.freeze(inputs, places, job.user, folders=folders) as files:
        bench = StepContainer.open(job, "install", base, network="bridge", files=files)
    _check_requirements(job)
    if fetched := dict(_downloads(job)):
        with tar_of(fetched) as files:
            job.engine.put(bench.resource.id, "/", files)
    if step:
        _run_installer(bench, step, lock)
    job.run.progress(PHASE)("Saving the installed image")
    entry.commit(bench.resource.id, base)


def _downloads(job: Job) -> Iterator[tuple[str, Path]]:
    from orchestrator.core import downloads

    for each in job.plan.contract.downloads:
        file = downloads.fetch(each.url, each.sha256, cache.folder("downloads"), job.run.progress(PHASE))
        yield posixpath.join(DOWNLOADS, each.name), file


def _run_installer(bench: StepContainer, step: Install, lock: bytes | None) -> None:
    """It runs as root, as in a Dockerfile. What the app may have to write to is then handed to the app's user."""
    job = bench.job
    plan, variables = job.plan, job.engine.connection.proxies()
    if step.check:
        output = bench.step(PHASE, step.check, plan.cached, step.timeout, user="0", variables=variables)
        if output.exit_code:
            repair = "Update the lockfile with the project's own tool, then run `orch up`."
            raise _failure(job, "lockfile-mismatch", step.check, output, repair)
    if step.wheels:
        variables |= _provide_wheels(bench, step.wheels, lock)
    output = bench.step(PHASE, step.run, plan.cached, step.timeout, user="0", variables=variables)
    if output.exit_code:
        code: Code = "lockfile-mismatch" if _MISMATCH.search(output.text) else "install-failed"
        seen = f" It sees only {paths.summary(step.inputs)}." if step.inputs else ""
        raise _failure(job, code, step.run, output, f"Fix what the log shows, then run `orch up {job.id}`.{seen}")
    owned = [*plan.app.outputs, HOME] if plan.app.runs_as_host_user else []
    script = f'rm -rf {WHEELS}; for path; do mkdir -p "$path" && chown -R "$0" "$path" || exit; done'
    bench.ask(["sh", "-c", script, "{}:{}".format(*job.user), *owned])


def _provide_wheels(bench: StepContainer, name: str, lock: bytes | None) -> dict[str, str]:
    from orchestrator.lifecycle.images import wheels

    job = bench.job
    if lock is None:
        raise OrchError("lockfile-mismatch", f"There is no {name}.", "Write it, or correct `install.wheels`.")
    target = bench.ask(wheels.PROBE, doing="run Python in the app's image")
    fetched = wheels.fetch(lock, target, cache.folder("wheels"), job.run.progress(PHASE))
    with tar_of({WHEELS: None} | {f"{WHEELS}/{wheel.name}": wheel for wheel in fetched}) as files:
        job.engine.put(bench.resource.id, "/", files)
    quiet = {"PIP_NO_CACHE_DIR": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": WHEELS, "UV_OFFLINE": "1", "UV_FIND_LINKS": WHEELS} | quiet


def _failure(job: Job, code: Code, command: str | list[str], output: Output, repair: str) -> OrchError:
    hint = crlf_hint(job, command, output.text)
    if output.exit_code in NOT_FOUND:
        code = "install-failed" if hint else "runtime-missing"
        repair = "Give the app's image that tool, or list the script under `install.inputs`."
    return failed(code, command, output, repair, hint)
