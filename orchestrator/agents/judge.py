"""The verdict on a commit, for `orch task` and `orch judge` alike."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress

from orchestrator.agents import leaks
from orchestrator.agents.assignment import Criteria
from orchestrator.agents.bench import Bench, Trial
from orchestrator.agents.cancelling import Cancellation
from orchestrator.agents.hidden import Hidden
from orchestrator.agents.rules import Rules
from orchestrator.contract.loader import Loaded
from orchestrator.core import concurrency, counts, identity, paths, shell
from orchestrator.core.errors import OrchError
from orchestrator.core.events import Event, Listener
from orchestrator.core.judgement import Execution, Judgement, NotDone, SchemaChange, Status
from orchestrator.core.masking import Masker
from orchestrator.core.output import Output
from orchestrator.core.state import StateFolder
from orchestrator.git.checkpoints import IDENTITY, NO_HOOKS
from orchestrator.git.run import attempt, entries, git
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import schema

Baselines = dict[tuple[str, str], Trial]
"""The trials of base commits that one command has made, by the commit and the hash of the criteria."""

AGAIN = "Fix that, then run the same command again. A task's agent finds this failure in $ORCH_TASK_FAILURE."


class Judge:
    """Writes what it finds into a judgement, and raises `NotDone` unless the work passes."""

    rules: Rules

    def __init__(
        self,
        origin: Worktree,
        folder: StateFolder,
        criteria: Criteria,
        baselines: Baselines,
        listener: Listener,
        cancellation: Cancellation,
    ) -> None:
        self._origin = origin
        self._folder = folder
        self._criteria = criteria
        self._baselines = baselines
        self._listener = listener
        self._hidden = Hidden.read(criteria.hidden, origin)
        self._is_closing = threading.Event()
        self._baseline: Future[Trial] | None = None
        until_closing = Cancellation(lambda: self._is_closing.is_set() or cancellation.is_asked())
        self._bench = Bench("judge", origin, folder, listener, cancellation)
        self._base_bench = Bench("base", origin, folder, listener, until_closing)
        self.mask = Masker()
        self.mask.learn(os.environ)
        self.mask.learn_files(origin.path)

    @property
    def digest(self) -> str:
        """Names all that work is judged by, but for the base commit."""
        given = self._criteria
        files = (sorted(given.protect), sorted(given.may_edit), self._hidden.hashes)
        return identity.digest(given.verify, *files, given.must_fail_first)

    def read_rules(self, base: str) -> None:
        if self._baseline:
            wait([self._baseline])
            self._baseline = None
        self.rules = Rules.read(self._base_bench.prepare(base), self._criteria, self._hidden)

    def begin_baseline(self) -> Future[Trial]:
        """Tries the base commit in the background."""
        self._baseline = self._baseline or concurrency.spawn(self._try_base)
        return self._baseline

    def require_healthy_base(self) -> Trial:
        trial = self.begin_baseline().result()
        if trial.failure:
            raise not_the_task("The base commit fails too.", trial.failure, "Run `orch doctor`, and `orch up` on it.")
        return trial

    def require_failing_base(self, judgement: Judgement) -> None:
        """For `--must-fail-first`."""
        judgement.base_completion = self._completion("base-completion", self.require_healthy_base())
        if self._criteria.must_fail_first and not (judgement.base_completion and judgement.base_completion.exit_code):
            message = "The completion command does not fail on the base commit, so it cannot show that work was done."
            raise NotDone("passed-on-base", message, "Give one that fails until the task is done.")

    def contract_of(self, worktree: Worktree) -> Loaded:
        """The one to run a worktree under: its own if it may have one and that is valid, or else the base's."""
        with suppress(OrchError):
            return self.rules.contracts_for(worktree)[-1]
        return self.rules.loaded

    def is_ready_at(self, commit: str) -> bool:
        with self._bench.checkout(commit) as checkout:
            return not self._bench.bring_up([self.contract_of(checkout)]).failure

    def merge(self, base: str, commits: Sequence[str]) -> str:
        """A commit that has them all, on no branch."""
        options = (
            "-c",
            "rerere.enabled=false",
            "merge",
            "--ff",
            "--no-edit",
            "--no-gpg-sign",
            "--no-verify-signatures",
        )
        with self._bench.checkout(base) as checkout:
            for commit in commits:
                done = attempt(checkout.path, *NO_HOOKS, *options, commit, variables=IDENTITY)
                if done.returncode:
                    files = entries(checkout.path, "diff", "-z", "--name-only", "--diff-filter=U")
                    message = f"The merge conflicts in {paths.summary(files)}." if files else "Git cannot merge it."
                    repair = "Merge the base into the branch. In a shallow clone, `git fetch --unshallow` first."
                    raise NotDone("conflict", message, repair, output=done.stdout + done.stderr)
            return git(checkout.path, "rev-parse", "HEAD")

    def refuse_secrets(self, commit: str) -> None:
        if places := leaks.find(self._origin.path, self.rules.base, commit, self.mask):
            message = self.mask(f"The work holds a secret from the host or the environment: {paths.summary(places)}.")
            repair = "Take it out of the files and of every commit of the branch, and read it from a variable."
            raise NotDone("secret-committed", message, repair)

    def describe(self, judgement: Judgement, candidate: str) -> None:
        judgement.base = self.rules.base
        judgement.candidate = candidate
        judgement.changed = changed_files(self._origin, self.rules.base, candidate)
        judgement.review = self.rules.to_review(judgement.changed)

    def judge(self, judgement: Judgement) -> None:
        """The judgement's candidate, which `describe` has set."""
        assert judgement.candidate
        with self._bench.checkout(judgement.candidate) as checkout:
            contracts = self._admit(judgement.changed, checkout)
            self.begin_baseline()
            trial = self._bench.try_out(checkout, contracts, self.rules)
            self._keep_receipt(judgement, trial)
        judgement.completion = self._completion("completion", trial)
        base = self.begin_baseline().result()
        if base.failure and not trial.failure and _fixture_of(base) == _fixture_of(trial):
            self._note("The base commit does not become ready, and this work does.")
            base = Trial(base.receipt, migrations=trial.migrations, schema=trial.schema)
        else:
            self._refuse_edited_migrations(judgement, self.require_healthy_base(), trial)
        if self._criteria.must_fail_first or base.completion:
            self.require_failing_base(judgement)
        if trial.failure:
            raise _broken("user-path-broken", "The base commit is healthy, and with these changes it is not:", trial)
        judgement.schema_changes = self._schema_changes(base, trial)
        self._check_completion(judgement, trial)
        if (base.migrations, base.schema) != (trial.migrations, trial.schema):
            self._upgrade(judgement, contracts[0])

    def save_execution(self, name: str, argv: Sequence[str], output: Output, seconds: float) -> Execution:
        evidence_id = self._folder.save_evidence(name, self.mask(output.text))
        return Execution([self.mask(word) for word in argv], output.exit_code, round(seconds, 3), evidence_id)

    def clear(self) -> None:
        """Returns once its checkouts and environments are gone."""
        if self._baseline:
            wait([self._baseline])
        concurrency.each(Bench.clear, (self._bench, self._base_bench))

    def close(self) -> None:
        self._is_closing.set()
        self.clear()

    def _try_base(self) -> Trial:
        key = (self.rules.base, self.digest)
        if key in self._baselines:
            return self._baselines[key]
        with self._base_bench.checkout(self.rules.base) as checkout:
            trial = self._base_bench.try_out(checkout, [self.rules.loaded], self.rules)
        if not trial.failure:
            self._baselines[key] = trial
        return trial

    def _admit(self, changed: Sequence[str], checkout: Worktree) -> list[Loaded]:
        if broken := self.rules.broken_by(changed, checkout):
            raise NotDone(
                "contract-changed",
                f"The work changes what it is judged by: {paths.summary(broken)}.",
                "Put that back as the base commit has it, or allow it with `--may-edit PATH`; then run this again.",
            )
        try:
            return self.rules.contracts_for(checkout)
        except OrchError as error:
            raise NotDone("contract-invalid", f"The edited contract is not valid: {error.message}", AGAIN) from error

    def _refuse_edited_migrations(self, judgement: Judgement, base: Trial, trial: Trial) -> None:
        """A database that has run a migration never runs the edit. New line endings are no edit."""
        touched = [name for name in judgement.changed if name in base.migrations and not self.rules.allows(name)]
        if edited := [name for name in touched if trial.migrations.get(name) != base.migrations[name]]:
            message = f"The work edits or removes migrations that the base commit has: {paths.summary(edited)}."
            raise NotDone("migration-edited", message, "Put them back, and make the change in a new migration.")

    def _check_completion(self, judgement: Judgement, trial: Trial) -> None:
        if not (trial.completion and judgement.completion):
            return
        tests = judgement.completion.tests
        if trial.completion.exit_code:
            result = "ran out of time" if trial.completion.timed_out else f"exited with {trial.completion.exit_code}"
            message = f"The completion command {result}" + (f" ({tests})." if tests else ".")
            # The agent is given this error, and a test's output shows its source.
            error = NotDone(
                "completion-failed", message, AGAIN, output="" if self._hidden.files else trial.completion.text
            )
            error.evidence_id = judgement.completion.evidence_id
            raise error
        before = judgement.base_completion.tests if judgement.base_completion else None
        if self.rules.guards_tests and before and (tests.passed if tests else 0) < before.passed + before.failed:
            message = f"Fewer tests ran than on the base commit. There: {before}. Here: {tests or 'no summary'}."
            raise NotDone("tests-skipped", message, AGAIN)

    def _upgrade(self, judgement: Judgement, loaded: Loaded) -> None:
        """Under the base's checks, as the work's own may need rows that only its new seed makes."""
        assert judgement.candidate
        with self._bench.checkout(self.rules.base) as checkout:
            if failure := self._bench.bring_up([self.rules.loaded]).failure:
                raise not_the_task("The base commit fails.", failure)
            self._bench.switch(checkout, judgement.candidate)
            trial = self._bench.bring_up([loaded])
            if trial.failure:
                self._keep_receipt(judgement, trial)
                raise _broken("upgrade-failed", "It works on a new database, but not on the base's seeded one:", trial)
        judgement.upgraded = True

    def _keep_receipt(self, judgement: Judgement, trial: Trial) -> None:
        judgement.receipt = trial.receipt
        if trial.receipt:
            self._bench.hand_over_evidence(trial.receipt)

    def _completion(self, name: str, trial: Trial) -> Execution | None:
        if not (trial.completion and self.rules.verify):
            return None
        execution = self.save_execution(name, shell.argv(self.rules.verify), trial.completion, trial.seconds)
        execution.tests = counts.read(trial.completion.text)
        return execution

    def _schema_changes(self, base: Trial, trial: Trial) -> list[SchemaChange]:
        def shown(definition: str | None) -> str | None:
            return definition and self.mask(definition)

        names = schema.in_order({name for name, _ in base.schema.items() ^ trial.schema.items()})
        return [SchemaChange(name, shown(base.schema.get(name)), shown(trial.schema.get(name))) for name in names]

    def _note(self, text: str) -> None:
        self._listener(Event("note", text, environment=self._folder.environment))


def changed_files(origin: Worktree, old: str, new: str) -> list[str]:
    return entries(origin.path, "diff-tree", "-r", "-z", "--name-only", old, new)


def findings(judgement: Judgement) -> str:
    """What a reviewer should know of work that passed, as sentences to add to its summary."""
    said = " The base's seeded database upgrades." if judgement.upgraded else ""
    if not judgement.completion:
        return f"{said} There is no completion command, so only the checks ran."
    if before := judgement.base_completion:
        said += f" The completion command {'failed' if before.exit_code else 'already passed'} on the base."
    return said


def not_the_task(reason: str, cause: OrchError, repair: str | None = None) -> NotDone:
    verdict = f"The environment is at fault, not the task's changes. {reason}"
    return NotDone.because("environment-unhealthy", verdict, cause, repair)


def _broken(status: Status, verdict: str, trial: Trial) -> NotDone:
    assert trial.failure
    if trial.failure.code in ("engine-unreachable", "disk-full"):
        return not_the_task("The judge could not do its work.", trial.failure)
    return NotDone(status, f"{verdict} {trial.failure.message}", AGAIN, output=trial.failure.output)


def _fixture_of(trial: Trial) -> object:
    return trial.receipt and trial.receipt.inputs.get("migrations")
