"""The first phase: read the worktree and the engine, refuse what is unsafe, and make the plan."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial

from orchestrator.contract.loader import Loaded
from orchestrator.core import cache, concurrency, dotenv, locks, settings
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Checkout, Mode, Result
from orchestrator.core.records import Json
from orchestrator.git.source import Source
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import guard
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.phases import claim
from orchestrator.lifecycle.phases.visibility import is_visible
from orchestrator.lifecycle.run import Run
from orchestrator.plan import foreign
from orchestrator.plan.builds import ImageBuild
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.plan import Plan, check_names, passed_names
from orchestrator.runtime import inventory
from orchestrator.runtime.docker import images
from orchestrator.runtime.inventory import DATABASE, NETWORK, Inventory
from orchestrator.runtime.provisioner import Provisioner

PHASE = "inspect"
_SPARE_ADDRESSES = 8
"""For steps, scratch databases and services that the contract gains later."""


def inspect(run: Run, worktree: Worktree, loaded: Loaded, source: Source, request: Request) -> Job:
    handle, ahead = run.handle, request.head_start
    owned = Inventory() if ahead else handle.inventory()
    for note in request.notes:
        run.note(note)
    plan = draft(run, worktree, loaded, source, request, owned)
    recipes = recipes_of(run, plan, pull=True)
    hosts = len(plan.services) + _SPARE_ADDRESSES
    with claim.one_at_a_time(worktree) if plan.mode == "mount" and not ahead else nullcontext():
        mode = "mount" if ahead and plan.mode == "mount" else choose_mode(run, plan, owned)
        provisioner = _take_over(run, plan, owned)
        network = run.tasks.once(
            "network",
            lambda: provisioner.keep(ahead.network.result()) if ahead else provisioner.network(NETWORK, hosts),
        )
        if not owned.services:
            handle.folder.remember(engineIdentity=handle.engine.identity)
        is_seen = (
            ahead.is_visible.result if ahead else partial(is_visible, provisioner, worktree, recipes.bases.values())
        )
        if mode == "mount" and _live_mode(owned) != "mount" and not is_seen():
            mode = "copy"
            run.note("The engine cannot see this worktree, so the containers get a copy. `orch up` refreshes it.")
        network.result()
    claim.note_size(worktree, hosts)
    if mode != plan.mode:
        recipes = replace(recipes, plan=replace(plan, mode=mode))
    return _job(run, request, recipes, provisioner)


def survey(run: Run, worktree: Worktree, loaded: Loaded, source: Source, request: Request, owned: Inventory) -> Job:
    """`inspect` for `health`, which takes the environment as it is."""
    plan = draft(run, worktree, loaded, source, request, owned)
    guard.check_mounted(run.handle, owned)
    plan = replace(plan, mode=_live_mode(owned) or plan.mode)
    provisioner = _take_over(run, plan, owned)
    return _job(run, request, recipes_of(run, plan, pull=False), provisioner)


def draft(run: Run, worktree: Worktree, loaded: Loaded, source: Source, request: Request, owned: Inventory) -> Plan:
    """The plan as far as it can be known without changing anything."""
    handle, contract, receipt = run.handle, loaded.contract, run.receipt
    commit, branch = concurrency.spawn(worktree.commit), worktree.branch()
    ahead = request.head_start
    owner = ahead.owner if ahead else claim.owner_of(handle, worktree, owned, aside=request.aside)
    is_protected = worktree.protects(branch, contract.protected_branches)
    mode: Mode = "copy" if is_protected or owner.purpose == "aside" else "mount"
    receipt.name = contract.name or worktree.repository_name
    receipt.worktree = Checkout(str(worktree.path), branch, commit.result(), mode, source.is_dirty)
    receipt.checks = [Result(name) for name in check_names(contract)]

    password, secrets = _secrets(run, owned, passed_names(contract))
    handle.mask.add([password])
    handle.mask.learn(secrets, declared=secrets)
    handle.learn_dotenv(worktree.path)
    known = settings.Settings.load()
    plan = Plan(
        owner, worktree, loaded, source, known, mode, owned.facts, frozenset(run.taken_ports), password, secrets
    )
    handle.mask.add(plan.file_secrets)
    for service in plan.services.values():
        handle.mask.learn(plan.real.variables(service))
        for bind in service.binds:
            plan.path(bind.source)
    run.withheld = plan.withheld
    receipt.resources = plan.resource_map()
    foreign.refuse_other_databases(plan)
    return plan


def choose_mode(run: Run, plan: Plan, owned: Inventory) -> Mode:
    """A mounted worktree backs one environment only, since its files would be shared."""
    handle, worktree = run.handle, plan.worktree
    if plan.mode == "copy":
        if plan.owner.purpose == "work":
            branch = run.receipt.worktree and run.receipt.worktree.branch
            run.note(f"{branch} is protected, so the containers get a copy of the files. `orch up` refreshes it.")
        return "copy"
    if _live_mode(owned) == "mount":
        return "mount"
    others = claim.others(handle, worktree)
    if others and not owned:
        raise OrchError(
            "ownership-conflict",
            f"This worktree already backs {others[0]}, and a mounted worktree can back only one environment.",
            f"Run `orch new {handle.id}` to give it a worktree of its own.",
        )
    return "copy" if others else "mount"


def _live_mode(owned: Inventory) -> Mode | None:
    modes = {facts.mode for facts in owned.facts.values()}
    return "mount" if "mount" in modes else "copy" if "copy" in modes else None


def _secrets(run: Run, owned: Inventory, names: list[str]) -> tuple[str, dict[str, str]]:
    """The password and the `passEnv` values. One that this shell lacks keeps the value that the containers have."""
    engine = run.handle.engine
    password = os.urandom(16).hex()
    secrets: dict[str, str] = {}
    for role, resource in owned.services.items():
        if resource.facts and resource.facts.secrets and (found := engine.inspect("container", resource.id)):
            variables = inventory.variables_of(found)
            run.handle.mask.learn(
                variables, resource.facts.secrets
            )  # Its logs may show a value that has since changed.
            secrets |= {name: variables[name] for name in names if name in resource.facts.secrets}
            if "POSTGRES_PASSWORD" in resource.facts.secrets and role == DATABASE:
                password = variables["POSTGRES_PASSWORD"]
    return password, secrets | {name: os.environ[name] for name in names if name in os.environ}


def recipes_of(run: Run, plan: Plan, *, pull: bool) -> CacheKeys:
    builds = {role: service.spec.build for role, service in plan.services.items() if service.spec.build}
    shared = {repr(build): ImageBuild(plan, build) for build in builds.values()}
    blueprints = {role: shared[repr(build)] for role, build in builds.items()}
    names = {plan.contract.database.image, *(name for each in shared.values() for name in each.bases)}
    names |= {each.spec.image for each in plan.services.values() if each.spec.image and not each.spec.build}
    ordered = sorted(names)
    found = concurrency.each(lambda name: _image(run, name, plan.settings.images, pull=pull), ordered)
    recipes = CacheKeys(plan, dict(zip(ordered, found, strict=True)), blueprints)
    for service in plan.services.values():
        if service.spec.image and not service.spec.build:
            foreign.refuse_in_image(plan, service, inventory.variables_of(recipes.bases[service.spec.image]))
    run.receipt.inputs = recipes.hashes()
    return recipes


def _image(run: Run, name: str, mapping: Mapping[str, str], *, pull: bool) -> Json:
    engine, real = run.handle.engine, mapping.get(name, name)
    if not (image := engine.inspect("image", real)):
        if not pull:
            raise OrchError("not-ready", f"The image {real} is not on the engine.", f"orch up {run.handle.id}")
        try:
            images.pull(engine.connection, real, run.progress(PHASE))
        except OrchError as error:
            from orchestrator.runtime.docker import standins

            if error.code == "runtime-missing" and name in standins.known():
                error.repair = "orch images build" + ("" if name in standins.DEFAULTS else f" {name}")
            elif error.code == "runtime-missing":
                known = ", ".join(standins.known())
                error.repair = (
                    f"Check the name, or `docker login`. With no registry, `orch images build` can make {known}."
                )
            raise
        image = engine.existing("image", real)
    run.log(PHASE, f"{name} is {real} ({image['Id']})")
    return image


def _take_over(run: Run, plan: Plan, owned: Inventory) -> Provisioner:
    """From here on the environment is this run's. It first ends what a killed run left going."""
    folder, owner = run.handle.folder, plan.owner
    folder.create()
    with locks.held(cache.GATE):  # From here on `gc` sees this run, by its folder and its lock.
        pass
    run.provisioner = provisioner = Provisioner(run.handle, owner, owned, run.tasks.pause)
    if folder.recall().get("busy"):
        provisioner.end_commands()
    provisioner.tidy(provisioner.leftovers())
    where = {"worktree": owner.worktree, "path": owner.path, "gitDir": owner.git_dir, "purpose": owner.purpose}
    env_files = sorted({*plan.env_files, *(name for name in plan.dotenv_files if not dotenv.is_example(name))})
    folder.remember(engine=asdict(run.handle.engine.endpoint), busy=True, envFiles=env_files, **where)
    return provisioner


def _job(run: Run, request: Request, recipes: CacheKeys, provisioner: Provisioner) -> Job:
    receipt, plan = run.receipt, recipes.plan
    assert receipt.worktree
    receipt.worktree.mode, receipt.resources = plan.mode, plan.resource_map()
    run.log(PHASE, f"{plan.loaded.path.name} is {plan.loaded.digest}; {len(plan.source.manifest)} files; {plan.mode}")
    return Job(run, request, recipes, provisioner, run.tasks)
