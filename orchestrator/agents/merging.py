"""`orch judge`: the verdict on branches, each merged with the base in a scratch checkout. No branch is written."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

from orchestrator.agents.assignment import Criteria
from orchestrator.agents.cancelling import Cancellation
from orchestrator.agents.judge import Baselines, Judge, findings
from orchestrator.agents.record import pin_commit
from orchestrator.api import Environment
from orchestrator.core import identity, locks, paths, state
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener, ignore
from orchestrator.core.failures import masked
from orchestrator.core.judgement import FILE, Judgement, NotDone
from orchestrator.core.state import StateFolder
from orchestrator.git import adding
from orchestrator.git.base import commit_of, resolve_base
from orchestrator.git.worktree import Worktree


def judge_refs(
    refs: Sequence[str],
    criteria: Criteria,
    *,
    folder: Path | str | None = None,
    base: str | None = None,
    listener: Listener = ignore,
) -> list[Judgement]:
    """Judges each alone, and then those that passed together. `base` defaults to the fresh default branch."""
    here = Worktree.at(Path(folder or Path.cwd()))
    commits = {}
    for ref in refs:
        commits[ref] = commit_of(here, ref) or ""
        if not commits[ref]:
            raise OrchError("not-found", f"{ref!r} is not a commit here.", "Check its name, or `git fetch` it first.")
    start = resolve_base(here, base, lambda text: listener(Event("note", text)))
    review = _Review(adding.primary_of(here) or here, start, criteria, listener)
    judgements = [review.judged(ref, [commit]) for ref, commit in commits.items()]
    review.together([each for each in judgements if each.status == "done"])
    for each in judgements:
        if each.archive:
            state.write_json(Path(each.archive, FILE), each.to_json())
    return judgements


@dataclass
class _Review:
    origin: Worktree
    base: str
    criteria: Criteria
    listener: Listener
    baselines: Baselines = field(default_factory=dict)

    def together(self, passed: list[Judgement]) -> None:
        """Two that both pass can clash in their lines, or only in what they do, as two migrations may."""
        for first, second in combinations(passed, 2):
            if not set(first.changed).isdisjoint(second.changed):
                self._try_merge(first, second)
        accepted: list[Judgement] = []
        for each in [each for each in passed if not each.conflicts]:
            if accepted:
                group = [*accepted, each]
                combined = self.judged(" + ".join(one.branch for one in group), [str(one.candidate) for one in group])
                if combined.status != "done":
                    _conflict(each, [one.branch for one in accepted], combined.summary)
                    continue
            accepted.append(each)

    def _try_merge(self, first: Judgement, second: Judgement) -> None:
        folder = self._folder_for(f"{first.branch} + {second.branch}")
        with locks.held(f"task {folder.repository} {folder.environment}"), closing(self._judge(folder)) as judge:
            try:
                judge.merge(str(first.candidate), [str(second.candidate)])
            except NotDone as error:
                _conflict(first, [second.branch], error.message)
                _conflict(second, [first.branch], error.message)

    def judged(self, name: str, commits: list[str]) -> Judgement:
        folder = self._folder_for(name)
        judgement = Judgement(folder.environment, name, base=self.base)
        with locks.held(f"task {folder.repository} {folder.environment}"):
            with closing(self._judge(folder)) as judge:
                self.listener(Event("start", phase="judge", environment=folder.environment))
                began = time.monotonic()
                try:
                    self._decide(judge, judgement, commits)
                except OrchError as error:
                    if error.code == "interrupted":
                        raise
                    judgement.fail(masked(error, judge.mask), folder)
                ended = Event("fail", "failed") if judgement.error else Event("done", "passed")
                self.listener(
                    replace(ended, phase="judge", environment=folder.environment, seconds=time.monotonic() - began)
                )
            self._archive(judgement, folder)
        return judgement

    def _decide(self, judge: Judge, judgement: Judgement, commits: list[str]) -> None:
        judge.read_rules(self.base)
        merged = judge.merge(self.base, commits)
        judge.refuse_secrets(merged)
        pin_commit(self.origin, judgement.environment_id, "candidate", merged)
        judge.describe(judgement, merged)
        if not judgement.changed:
            raise NotDone("no-change", f"{self.base[:12]} has all of this work already.", "There is nothing to merge.")
        judge.judge(judgement)
        judgement.status = "done"
        judgement.summary = f"Merged with {self.base[:12]}, it passed in a fresh environment.{findings(judgement)}"

    def _archive(self, judgement: Judgement, folder: StateFolder) -> None:
        """Where `orch report` finds it."""
        folder.trace("task", "judgement", judgement.status, detail=judgement.summary)
        if judgement.receipt:
            state.write_json(folder.receipt, judgement.receipt.to_json())
        with closing(Environment(folder.environment, folder=self.origin.path)) as environment:
            judgement.archive = environment.down().archive
        if judgement.archive and judgement.error and judgement.error.log:
            judgement.error.log = str(Path(judgement.archive, "logs", Path(judgement.error.log).name))

    def _folder_for(self, name: str) -> StateFolder:
        return StateFolder(f"ref-{identity.slug(name, 30)}-{identity.digest(name)[:6]}", self.origin.repository)

    def _judge(self, folder: StateFolder) -> Judge:
        return Judge(self.origin, folder, self.criteria, self.baselines, self.listener, Cancellation(lambda: False))


def _conflict(judgement: Judgement, others: list[str], reason: str) -> None:
    judgement.conflicts += others
    message = f"It passes alone, but not together with {paths.summary(judgement.conflicts)}. {reason}"
    judgement.fail(NotDone("conflict", message, "Merge one, then bring the other up to date and judge it again."))
