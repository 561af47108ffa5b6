"""The first phase: read the worktree and the engine, refuse what is unsafe, and make the plan."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial

from orchestrator import cache, dotenv, guard, inventory, locks, settings, tasks
from orchestrator.contract.loader import Loaded
from orchestrator.engine import images
from orchestrator.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.inventory import DATABASE, NETWORK, Holding
from orchestrator.lifecycle import claim, foreign
from orchestrator.lifecycle.builds import Blueprint
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.plan import Plan, check_names, passed_names
from orchestrator.lifecycle.recipes import Recipes
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.visibility import is_visible
from orchestrator.objects import Objects
from orchestrator.receipt import Checkout, Mode, Result
from orchestrator.records import Json
from orchestrator.source import Source

PHASE = "inspect"
_SPARE_ADDRESSES = 8
"""For steps, scratch databases and services that the contract gains later."""


def inspect(run: Run, worktree: Worktree, loaded: Loaded, source: Source, request: Request) -> Job:
    site, ahead = run.site, request.head_start
    holding = Holding() if ahead else site.holding()
    for note in request.notes:
        run.note(note)
    plan = draft(run, worktree, loaded, source, request, holding)
    recipes = recipes_of(run, plan, pull=True)
    hosts = len(plan.members) + _SPARE_ADDRESSES
    with claim.one_at_a_time(worktree) if plan.mode == "mount" and not ahead else nullcontext():
        mode = "mount" if ahead and plan.mode == "mount" else choose_mode(run, plan, holding)
        objects = _take_over(run, plan, holding)
        network = run.tasks.once(
            "network", lambda: objects.keep(ahead.network.result()) if ahead else objects.network(NETWORK, hosts)
        )
        if not holding.services:
            site.folder.remember(engineIdentity=site.engine.identity)
        is_seen = ahead.is_visible.result if ahead else partial(is_visible, objects, worktree, recipes.bases.values())
        if mode == "mount" and _live_mode(holding) != "mount" and not is_seen():
            mode = "copy"
            run.note("The engine cannot see this worktree, so the containers get a copy. `orch up` refreshes it.")
        network.result()
    claim.note_size(worktree, hosts)
    if mode != plan.mode:
        recipes = replace(recipes, plan=replace(plan, mode=mode))
    return _job(run, request, recipes, objects)


def survey(run: Run, worktree: Worktree, loaded: Loaded, source: Source, request: Request, holding: Holding) -> Job:
    """`inspect` for `health`, which takes the environment as it is."""
    plan = draft(run, worktree, loaded, source, request, holding)
    guard.check_mounted(run.site, holding)
    plan = replace(plan, mode=_live_mode(holding) or plan.mode)
    objects = _take_over(run, plan, holding)
    return _job(run, request, recipes_of(run, plan, pull=False), objects)


def draft(run: Run, worktree: Worktree, loaded: Loaded, source: Source, request: Request, holding: Holding) -> Plan:
    """The plan as far as it can be known without changing anything."""
    site, contract, receipt = run.site, loaded.contract, run.receipt
    commit, branch = tasks.spawn(worktree.commit), worktree.branch()
    ahead = request.head_start
    owner = ahead.owner if ahead else claim.owner_of(site, worktree, holding, aside=request.aside)
    is_protected = worktree.protects(branch, contract.protected_branches)
    mode: Mode = "copy" if is_protected or owner.purpose == "aside" else "mount"
    receipt.name = contract.name or worktree.repository_name
    receipt.worktree = Checkout(str(worktree.path), branch, commit.result(), mode, source.is_dirty)
    receipt.checks = [Result(name) for name in check_names(contract)]

    password, secrets = _secrets(run, holding, passed_names(contract))
    site.mask.add([password])
    site.mask.learn(secrets, declared=secrets)
    site.learn_dotenv(worktree.path)
    known = settings.Settings.load()
    plan = Plan(
        owner, worktree, loaded, source, known, mode, holding.facts, frozenset(run.taken_ports), password, secrets
    )
    site.mask.add(plan.file_secrets)
    for member in plan.members.values():
        site.mask.learn(plan.real.variables(member))
        for bind in member.binds:
            plan.path(bind.source)
    run.withheld = plan.withheld
    receipt.resources = plan.resource_map()
    foreign.refuse_other_databases(plan)
    return plan


def choose_mode(run: Run, plan: Plan, holding: Holding) -> Mode:
    """A mounted worktree backs one environment only, since its files would be shared."""
    site, worktree = run.site, plan.worktree
    if plan.mode == "copy":
        if plan.owner.purpose == "work":
            branch = run.receipt.worktree and run.receipt.worktree.branch
            run.note(f"{branch} is protected, so the containers get a copy of the files. `orch up` refreshes it.")
        return "copy"
    if _live_mode(holding) == "mount":
        return "mount"
    others = claim.others(site, worktree)
    if others and not holding:
        raise OrchError(
            "ownership-conflict",
            f"This worktree already backs {others[0]}, and a mounted worktree can back only one environment.",
            f"Run `orch new {site.id}` to give it a worktree of its own.",
        )
    return "copy" if others else "mount"


def _live_mode(holding: Holding) -> Mode | None:
    modes = {facts.mode for facts in holding.facts.values()}
    return "mount" if "mount" in modes else "copy" if "copy" in modes else None


def _secrets(run: Run, holding: Holding, names: list[str]) -> tuple[str, dict[str, str]]:
    """The password and the `passEnv` values. One that this shell lacks keeps the value that the containers have."""
    engine = run.site.engine
    password = os.urandom(16).hex()
    secrets: dict[str, str] = {}
    for role, thing in holding.services.items():
        if thing.facts and thing.facts.secrets and (found := engine.inspect("container", thing.id)):
            variables = inventory.variables_of(found)
            run.site.mask.learn(variables, thing.facts.secrets)  # Its logs may show a value that has since changed.
            secrets |= {name: variables[name] for name in names if name in thing.facts.secrets}
            if "POSTGRES_PASSWORD" in thing.facts.secrets and role == DATABASE:
                password = variables["POSTGRES_PASSWORD"]
    return password, secrets | {name: os.environ[name] for name in names if name in os.environ}


def recipes_of(run: Run, plan: Plan, *, pull: bool) -> Recipes:
    builds = {role: member.spec.build for role, member in plan.members.items() if member.spec.build}
    shared = {repr(build): Blueprint(plan, build) for build in builds.values()}
    blueprints = {role: shared[repr(build)] for role, build in builds.items()}
    names = {plan.contract.database.image, *(name for each in shared.values() for name in each.bases)}
    names |= {each.spec.image for each in plan.members.values() if each.spec.image and not each.spec.build}
    ordered = sorted(names)
    found = tasks.each(lambda name: _image(run, name, plan.settings.images, pull=pull), ordered)
    recipes = Recipes(plan, dict(zip(ordered, found, strict=True)), blueprints)
    for member in plan.members.values():
        if member.spec.image and not member.spec.build:
            foreign.refuse_in_image(plan, member, inventory.variables_of(recipes.bases[member.spec.image]))
    run.receipt.inputs = recipes.hashes()
    return recipes


def _image(run: Run, name: str, mapping: Mapping[str, str], *, pull: bool) -> Json:
    engine, real = run.site.engine, mapping.get(name, name)
    if not (image := engine.inspect("image", real)):
        if not pull:
            raise OrchError("not-ready", f"The image {real} is not on the engine.", f"orch up {run.site.id}")
        try:
            images.pull(engine.connection, real, run.progress(PHASE))
        except OrchError as error:
            from orchestrator import standins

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


def _take_over(run: Run, plan: Plan, holding: Holding) -> Objects:
    """From here on the environment is this run's. It first ends what a killed run left going."""
    folder, owner = run.site.folder, plan.owner
    folder.create()
    with locks.held(cache.GATE):  # From here on `gc` sees this run, by its folder and its lock.
        pass
    run.objects = objects = Objects(run.site, owner, holding, run.tasks.pause)
    if folder.recall().get("busy"):
        objects.end_commands()
    objects.tidy(objects.leftovers())
    where = {"worktree": owner.worktree, "path": owner.path, "gitDir": owner.git_dir, "purpose": owner.purpose}
    env_files = sorted({*plan.env_files, *(name for name in plan.dotenv_files if not dotenv.is_example(name))})
    folder.remember(engine=asdict(run.site.engine.endpoint), busy=True, envFiles=env_files, **where)
    return objects


def _job(run: Run, request: Request, recipes: Recipes, objects: Objects) -> Job:
    receipt, plan = run.receipt, recipes.plan
    assert receipt.worktree
    receipt.worktree.mode, receipt.resources = plan.mode, plan.resource_map()
    run.log(PHASE, f"{plan.loaded.path.name} is {plan.loaded.digest}; {len(plan.source.manifest)} files; {plan.mode}")
    return Job(run, request, recipes, objects, run.tasks)
