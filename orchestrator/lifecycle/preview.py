"""`up --dry-run`: what would be made, and what each phase promises."""

from dataclasses import dataclass

from orchestrator.contract.services import Database, Service
from orchestrator.core.errors import EXIT_CODES, Code
from orchestrator.core.receipt import Checkout, ResourceMap
from orchestrator.core.records import Record
from orchestrator.core.roles import DATABASE
from orchestrator.git.source import Source
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.phases import inspect
from orchestrator.lifecycle.request import Request
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.step_runner import shown
from orchestrator.plan.plan import Plan, check_names
from orchestrator.runtime.handle import Handle


@dataclass
class PhasePreview(Record):
    name: str
    inputs: list[str]
    outputs: list[str]
    exit_codes: dict[Code, int]
    repair: str
    rerun: str
    cleanup: str


@dataclass
class Preview(Record):
    """A port that is not yet in use is only a candidate, and a mount becomes a copy if the engine cannot see it."""

    environment_id: str
    worktree: Checkout
    resources: ResourceMap
    phases: list[PhasePreview]
    dry_run: bool = True


def preview(handle: Handle, worktree: Worktree, request: Request) -> Preview:
    run = Run(handle, request)
    owned = handle.inventory()
    _, plan = inspect.draft(run, worktree, Source.scan(worktree.path), owned)
    assert run.receipt.worktree
    run.receipt.worktree.mode = inspect.choose_mode(run, plan, owned)
    phases = _phases(plan)
    for phase in phases:
        phase.inputs = [handle.mask(each) for each in phase.inputs]
        phase.outputs = [handle.mask(each) for each in phase.outputs]
    return Preview(handle.id, run.receipt.worktree, plan.resource_map(), phases)


def _phases(plan: Plan) -> list[PhasePreview]:
    contract = plan.contract
    resources = plan.resource_map()
    name = plan.folder.environment
    services = plan.services
    downloads = [each.name for each in contract.downloads]
    specs: dict[str, Database | Service] = {DATABASE: contract.database}
    specs |= {role: each.spec for role, each in services.items()}
    images = {spec.image for spec in specs.values() if spec.image and not spec.build}
    builds = [f"build {role}" for role, spec in specs.items() if spec.build]
    down = f"`orch down {name}`"

    def commands(*steps: object) -> list[str]:
        return [shown(step.run) for step in steps if hasattr(step, "run")]

    def codes(*names: Code) -> dict[Code, int]:
        return {each: EXIT_CODES[each] for each in names}

    return [
        PhasePreview(
            "inspect",
            [plan.loaded.path.name, f"{len(plan.source.manifest)} files", *sorted(images)],
            [resources.network.name, resources.paths["state"]],
            codes(
                "invalid-contract", "engine-unreachable", "ownership-conflict", "runtime-missing", "isolation-failed"
            ),
            "Fix what the message names. With no registry, run `orch images build`.",
            "Safe: it makes only what is missing.",
            down,
        ),
        PhasePreview(
            "install",
            [*builds, *commands(*contract.requires), *downloads, *commands(contract.install)],
            ["a cached image"] if builds or plan.has_install else [],
            codes("runtime-missing", "lockfile-mismatch", "install-failed", "download-failed"),
            f"Fix the image, lockfile or checksum, then run `orch up {name}`.",
            "Safe: it runs again only when its inputs change.",
            "`orch gc`, since other worktrees share the image",
        ),
        PhasePreview(
            "prepare-fixture",
            commands(contract.migrate, contract.seed),
            ["cached snapshots", resources.containers["db"].name],
            codes("migration-failed", "seed-failed"),
            f"Look with `orch psql {name} --read-only`, fix the step, then run `orch up {name}`.",
            "Safe: it keeps the data, applies added migrations and seeds only once.",
            f"{down}; `orch gc` for the snapshots",
        ),
        PhasePreview(
            "start",
            [f"{role}: {shown(each.spec.command or 'the command of its image')}" for role, each in services.items()],
            [*(resources.containers[role].name for role in services), *resources.volumes, *resources.urls.values()],
            codes("start-failed"),
            f"Read `orch logs {name}`, then run `orch repair {name}`.",
            "Safe: it keeps the ports, and restarts only what has changed.",
            down,
        ),
        PhasePreview(
            "verify-user-path",
            check_names(contract),
            ["receipt.json", resources.paths["logs"], resources.paths["screenshots"]],
            codes("browser-missing", "not-ready", "isolation-failed"),
            "Read the failed check's evidence, and fix what it shows.",
            "Safe, as far as the contract's own checks are.",
            f"{down} moves the evidence to the archive, which `orch gc` ages out",
        ),
    ]
