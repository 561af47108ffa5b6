"""The first phase: read the worktree and the runtime, refuse what is unsafe, and make the plan."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from orchestrator.contract.services import Database, Service
from orchestrator.core import cache, concurrency, dotenv, identity, locks
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Checkout, Mode, Result
from orchestrator.core.roles import DATABASE, NETWORK
from orchestrator.core.secrets import parts
from orchestrator.core.settings import Settings
from orchestrator.git.source import Source
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle import guard
from orchestrator.lifecycle.phases import claim
from orchestrator.lifecycle.run import Run
from orchestrator.plan import builds, foreign, platforms, selections
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.plan import Plan, check_names, passed_names
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.inventory import Inventory
from orchestrator.runtime.labels import Owner
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.states import Image

PHASE = "inspect"
_SPARE_ADDRESSES = 8
"""For steps, and for services that the contract gains later."""


class Inspection(NamedTuple):
    keys: CacheKeys
    bases: Mapping[str, Image]
    """The images that the contract and its Dockerfiles name, by that name."""
    provisioner: Provisioner


def inspect(run: Run, worktree: Worktree, source: Source, meanwhile: Callable[[], object]) -> Inspection:
    """`meanwhile` begins in the background as the network is made."""
    with run.phase(PHASE):
        owned = run.handle.inventory()
        for note in run.request.notes:
            run.note(note)
        owner, plan = draft(run, worktree, source, owned)
        keys, bases = keys_of(run, plan, pull=True)
        # Held from asking for the worktree's other environments until the network is made.
        with locks.held(f"worktree {worktree.key}") if plan.mode == "mount" else nullcontext():
            mode = choose_mode(run, plan, owned)
            provisioner = _take_over(run, plan, owner, owned)
            network = run.background.spawn(lambda: provisioner.network(NETWORK, len(plan.services) + _SPARE_ADDRESSES))
            run.background.spawn(meanwhile)
            if not owned.services:
                with run.folder.updating() as record:
                    record.engine_identity = run.runtime.info.identity
            if mode == "mount" != _live_mode(owned) and not claim.is_visible(provisioner, worktree, bases.values()):
                mode = "copy"
                run.note("The engine cannot see this worktree, so the containers get a copy. `orch up` refreshes it.")
            network.result()
        if isinstance(run.runtime, Cluster):
            provisioner.storage(run.runtime, keys.database_base)
        if mode != plan.mode:
            keys = replace(keys, plan=replace(plan, mode=mode))
        _describe(run, keys.plan)
        return Inspection(keys, bases, provisioner)


def as_it_is(run: Run, worktree: Worktree, source: Source) -> Inspection:
    """For an environment that exists. It pulls and makes nothing."""
    owned = run.handle.existing()
    owner, plan = draft(run, worktree, source, owned)
    guard.check_mounted(run.handle, owned)
    plan = replace(plan, mode=_live_mode(owned) or plan.mode)
    provisioner = _take_over(run, plan, owner, owned)
    keys, bases = keys_of(run, plan, pull=False)
    _describe(run, plan)
    return Inspection(keys, bases, provisioner)


def draft(run: Run, worktree: Worktree, source: Source, owned: Inventory) -> tuple[Owner, Plan]:
    """The plan as far as it can be known without changing anything."""
    loaded = run.request.contract
    contract = loaded.contract
    mask = run.handle.mask
    commit = concurrency.spawn(worktree.commit)
    branch = worktree.branch()
    owner = claim.owner_of(run.handle, worktree, owned, aside=run.request.aside)
    is_protected = worktree.protects(branch, contract.protected_branches)
    is_apart = owner.purpose == "aside" or isinstance(run.runtime, Cluster)
    mode: Mode = "copy" if is_protected or is_apart else "mount"
    run.receipt.name = contract.name or worktree.repository_name
    run.receipt.worktree = Checkout(str(worktree.path), branch, commit.result(), mode, source.is_dirty)
    run.receipt.checks = [Result(name) for name in check_names(contract)]

    password, secrets = _secrets(run, owned, passed_names(contract))
    mask.add([password])
    mask.learn(secrets, declared=secrets)
    run.handle.learn_dotenv(worktree.path)
    taken = frozenset(run.taken_ports)
    plan = Plan(run.folder, worktree, loaded, source, Settings.load(), mode, owned.facts, taken, password, secrets)
    mask.add(plan.file_secrets)
    for service in plan.services.values():
        mask.learn(plan.real.variables(service))
        for bind in service.binds:
            plan.path(bind.source)
    run.withheld = plan.withheld
    run.receipt.resources = plan.resource_map()
    foreign.refuse_other_databases(plan)
    if isinstance(run.runtime, Cluster):
        _refuse_unsupported(run.runtime, plan)
    return owner, plan


def _refuse_unsupported(cluster: Cluster, plan: Plan) -> None:
    declared: dict[str, Service | Database] = {role: each.spec for role, each in plan.services.items()}
    declared[DATABASE] = plan.contract.database
    if named := [f"`{key}` of {role}" for role, options in declared.items() for key in cluster.unsupported(options)]:
        message = f"A cluster cannot honour {', '.join(named)}."
        raise OrchError("invalid-contract", message, "Take that out, or run this project on Docker.")


def choose_mode(run: Run, plan: Plan, owned: Inventory) -> Mode:
    """A mounted worktree backs one environment only, since its files would be shared."""
    if plan.mode == "copy":
        is_aside = owned.owner.purpose == "aside" if owned else run.request.aside
        if not (is_aside or isinstance(run.runtime, Cluster)):
            branch = run.receipt.worktree and run.receipt.worktree.branch
            run.note(f"{branch} is protected, so the containers get a copy of the files. `orch up` refreshes it.")
        return "copy"
    if _live_mode(owned) == "mount":
        return "mount"
    others = claim.others(run.handle, plan.worktree)
    if others and not owned:
        raise OrchError(
            "ownership-conflict",
            f"This worktree already backs {others[0]}, and a mounted worktree can back only one environment.",
            f"Run `orch new {run.id}` to give it a worktree of its own.",
        )
    return "copy" if others else "mount"


def keys_of(run: Run, plan: Plan, *, pull: bool) -> tuple[CacheKeys, dict[str, Image]]:
    built = builds.of(plan)
    named = {role: each.spec.image for role, each in plan.services.items() if each.spec.image and role not in built}
    database = [] if DATABASE in built else [plan.contract.database.image]
    names = sorted({*database, *named.values(), *(base for each in built.values() for base in each.bases)})
    required = platforms.of_named_images(plan)
    preferred = {base: each.platform for each in built.values() for base in each.bases if each.platform}

    def image_of(name: str) -> Image:
        return _image(run, name, plan.settings.images, required.get(name), preferred.get(name), pull=pull)

    images = concurrency.each(image_of, names)
    bases = dict(zip(names, images, strict=True))
    selections.refuse_unmatched(plan)
    for role, name in named.items():
        foreign.refuse_in_image(plan, plan.services[role], bases[name].variables)
    keys = CacheKeys(plan, {name: image.id for name, image in bases.items()}, built)
    run.receipt.inputs = keys.hashes()
    return keys, bases


def _live_mode(owned: Inventory) -> Mode | None:
    modes = {facts.mode for facts in owned.facts.values()}
    if "mount" in modes:
        return "mount"
    return "copy" if "copy" in modes else None


def _secrets(run: Run, owned: Inventory, names: list[str]) -> tuple[str, dict[str, str]]:
    """The password and the `passEnv` values. One that this shell lacks keeps the value that the containers have."""
    password = os.urandom(16).hex()
    secrets: dict[str, str] = {}
    for role, facts in owned.facts.items():
        if facts.secrets and (state := run.runtime.container(owned.services[role].id)):
            variables = state.spec.variables
            run.handle.mask.learn(variables, facts.secrets)  # Its logs may show a value that has since changed.
            secrets |= {name: variables[name] for name in names if name in facts.secrets}
            if "POSTGRES_PASSWORD" in facts.secrets and role == DATABASE:
                password = variables["POSTGRES_PASSWORD"]
    return password, secrets | {name: os.environ[name] for name in names if name in os.environ}


def _image(
    run: Run, name: str, mapping: Mapping[str, str], required: str | None, preferred: str | None, *, pull: bool
) -> Image:
    """A build's base only prefers a platform, as the builder fetches another itself."""
    real = mapping.get(name, name)
    image = run.runtime.image(real)
    if pull and not (image and platforms.fits(image.platform, required)):
        _pull(run, name, real, required or preferred)
        image = run.runtime.image(real)
    if not image:
        raise OrchError("not-ready", f"The image {real} is not on the engine.", f"orch up {run.id}")
    if not platforms.fits(image.platform, required):
        message = f"On this engine {real} is {image.platform}, and `platform` asks for {required}."
        raise OrchError("runtime-missing", message, "Name that platform's image by its digest, or change `platform`.")
    run.log(PHASE, f"{name} is {real} ({image.id})")
    return image


def _pull(run: Run, name: str, real: str, platform: str | None) -> None:
    try:
        run.runtime.pull(real, run.progress(PHASE), platform)
    except OrchError as error:
        from orchestrator.runtime.docker import standins

        known = standins.recipes()
        if error.code == "runtime-missing" and name in known:
            error.repair = "orch images build" + ("" if name in standins.DEFAULTS else f" {name}")
        elif error.code == "runtime-missing":
            names = ", ".join(known)
            error.repair = f"Check the name, or `docker login`. With no registry, `orch images build` can make {names}."
        raise


def _take_over(run: Run, plan: Plan, owner: Owner, owned: Inventory) -> Provisioner:
    """From here on the environment is this run's. It first ends what a killed run left going."""
    run.folder.create()
    identity.remember_host_keys()
    with locks.held(cache.GATE):  # From here on `gc` sees this run, by its folder and its lock.
        pass
    provisioner = Provisioner(run.handle, owner, owned, run.background.pause)
    run.provisioner = provisioner
    with run.folder.updating() as record:
        if record.busy:
            provisioner.end_commands()
        provisioner.tidy()
        record.busy = True
        record.engine = run.runtime.address
        record.worktree = owner.worktree
        record.path = owner.path
        record.git_dir = owner.git_dir
        record.purpose = owner.purpose
        record.passed_secrets = [name for name, value in plan.secrets.items() if parts(name, value, is_declared=True)]
        record.env_files = sorted(
            {*plan.env_files, *(name for name in plan.dotenv_files if not dotenv.is_example(name))}
        )
    return provisioner


def _describe(run: Run, plan: Plan) -> None:
    assert run.receipt.worktree
    run.receipt.worktree.mode = plan.mode
    run.receipt.resources = plan.resource_map()
    run.log(PHASE, f"{plan.loaded.path.name} is {plan.loaded.digest}; {len(plan.source.manifest)} files; {plan.mode}")
