"""The files that the contract's settings name."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.core.roles import APP
from orchestrator.git.source import Selection
from orchestrator.plan.plan import Plan
from orchestrator.plan.services import ServicePlan

_KEEPS_A_FOLDER = re.compile(r"(?:^|/)(?:\.[^/]*|__init__\.py|README[^/]*)$")


def watched(plan: Plan, service: ServicePlan) -> Selection:
    """A service's source, and the settings beside it, which count whatever git and `watch` say."""
    source = plan.source
    mounted = [bind.source for bind in service.binds]
    also = [*_settings(plan, mounted), *mounted]
    without = [plan.loaded.path.name]
    if service.spec.watch is None:
        return source.select(mounted, also=also, without=without)
    return source.named(service.spec.watch, also=also, without=without)


def read_at_start(plan: Plan, service: ServicePlan) -> Selection:
    """The files whose change takes a restart. A file that is mounted by itself does not follow an editor's save."""
    files = watched(plan, service)
    if not service.spec.reload:
        return files
    mounted = [bind.source for bind in service.binds]
    fixed = {*_settings(plan, mounted), *mounted}
    return Selection.of(
        {name: facts for name, facts in files.manifest.items() if name in fixed or not paths.is_reloadable(name)}
    )


def _settings(plan: Plan, mounted: Sequence[str]) -> list[str]:
    """The dotenv files and those that `.worktreeinclude` names, and the files that they are links to."""
    source = plan.source
    names = [*filter(paths.is_dotenv, source.manifest), *filter(paths.is_dotenv, source.ignored), *plan.dotenv_files]
    names += [name for name in source.included if not (paths.is_made_by_tools(name) or paths.is_data(name))]
    seen = list(filter(paths.matcher(mounted), names))
    real = [(source.root / name).resolve() for name in seen]
    return [*seen, *(each.relative_to(source.root).as_posix() for each in real if each.is_relative_to(source.root))]


def refuse_unmatched(plan: Plan) -> None:
    """A misspelt path would otherwise leave its files out of every key and check, unnoticed."""
    for key, pattern in _patterns(plan):
        if not (plan.source.has_match(pattern) or _is_on_disk(plan, pattern)):
            raise OrchError(
                "invalid-contract",
                f"`{key}` has `{pattern}`, which matches no file in the worktree.",
                f"Correct it in {plan.loaded.path.name}, or add the file. A glob does not match what git ignores.",
            )


def _patterns(plan: Plan) -> Iterator[tuple[str, str]]:
    contract = plan.contract
    lists = {f"{APP}.watch": contract.app.watch}
    lists |= {f"services.{role}.watch": spec.watch for role, spec in contract.services.items()}
    lists["database.init"] = list(contract.database.init.values())
    for name, step in (("install", contract.install), ("migrate", contract.migrate), ("seed", contract.seed)):
        lists[f"{name}.inputs"] = step.inputs if step else None
    lists["migrate.files"] = contract.migrate.files if contract.migrate else None
    for key, patterns in lists.items():
        yield from ((key, pattern) for pattern in patterns or ())


def _is_on_disk(plan: Plan, pattern: str) -> bool:
    """A path that git ignores will do, and so will a glob over a folder that is still empty."""
    source = plan.source
    if plan.path(pattern).exists():
        return True
    folder = posixpath.dirname(re.split(r"[*?\[{]", pattern)[0])
    is_glob_in_folder = paths.is_glob(pattern) and bool(folder) and (source.root / folder).is_dir()
    return is_glob_in_folder and all(map(_KEEPS_A_FOLDER.search, source.files_in([folder])))
