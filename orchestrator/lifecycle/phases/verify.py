"""The last phase: the built-in checks, the contract's, then isolation. After a failure the rest are blocked."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from orchestrator.checks.logins import logs_in
from orchestrator.checks.runner import Checker
from orchestrator.checks.target import Outcome
from orchestrator.contract.checks import Check
from orchestrator.core import concurrency, paths
from orchestrator.core.errors import OrchError
from orchestrator.core.receipt import Result
from orchestrator.core.roles import APP, DATABASE, NETWORK
from orchestrator.lifecycle.checking import checker_for
from orchestrator.lifecycle.phases import isolation, migrations
from orchestrator.lifecycle.run import Run
from orchestrator.lifecycle.services import awaiting, readiness
from orchestrator.lifecycle.services.drift import Drift
from orchestrator.lifecycle.services.freshness import Freshness
from orchestrator.lifecycle.services.status import MigrationStatus
from orchestrator.lifecycle.volumes.mounts import Volumes
from orchestrator.plan import selections
from orchestrator.plan.keys import CacheKeys
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.provisioner import Provisioner
from orchestrator.runtime.states import ContainerState

PHASE = "verify-user-path"
NO_LOGIN = "No check logs in, so nothing behind a login was tried."
_WORKER_SECONDS = 2
"""How long a service must have lived, where nothing else shows that it has started."""

States = Mapping[str, ContainerState]


@dataclass
class Verifier:
    run: Run
    keys: CacheKeys
    provisioner: Provisioner
    volumes: Volumes
    freshness: Freshness
    drift: Drift
    status: MigrationStatus

    @contextmanager
    def checker(self) -> Iterator[Checker]:
        """A browser takes longest to load, so that begins at once. It touches no service."""
        plan = self.keys.plan
        with checker_for(self.run.handle, self.run.access, plan.resource_map().urls, plan.real.known()) as checker:
            if in_browser := [check for check in plan.contract.verify if check.browser]:
                self.run.background.spawn(lambda: checker.warm(in_browser))
            yield checker

    def warm(self, checker: Checker) -> None:
        """Loads what the other checks will need. Imports hold up other threads, so it suits a wait."""
        others = [check for check in self.keys.plan.contract.verify if not check.browser]
        self.run.background.spawn(lambda: checker.warm(others))
        self.drift.clock_offset.start()

    def verify(self, checker: Checker, tidying: Future[None] | None = None) -> None:
        """Isolation is judged once `tidying` has ended."""
        with self.run.phase(PHASE):
            states = self.provisioner.states()
            self._describe_resources(states)
            self._state_limits()
            work: list[Callable[[], Outcome]] = [
                partial(self._process, states),
                self._database,
                partial(migrations.check, self.run, self.keys, self.provisioner, self.status),
                partial(self._source, states),
                *(partial(self._contract_check, checker, check) for check in self.keys.plan.contract.verify),
                partial(self._isolation, tidying, isolation.begin_probe(self.run, self.provisioner, states)),
            ]
            results = {result.name: result for result in self.run.receipt.checks}
            try:
                for result, check in zip(self.run.receipt.checks, work, strict=True):
                    self._judge(result, check)
            finally:
                if results["source"].status == "passed":
                    self.freshness.note_checked()
                    self.drift.note_checked(states)
            self._outlast_workers(states)
            afterwards = self.provisioner.states()
            if not all(self._is_as_it_should_be(role, afterwards) for role in (DATABASE, *self.keys.plan.services)):
                self._judge(results["process"], partial(self._process, afterwards))
        if NO_LOGIN in self.run.receipt.limits:
            self.run.handle.emit("note", NO_LOGIN)

    def _contract_check(self, checker: Checker, check: Check) -> Outcome:
        outcome = checker.run(check)
        if [check] == [each for each in self.keys.plan.contract.verify if each.browser][-1:]:
            checker.release_browser()
        return outcome

    def _isolation(self, tidying: Future[None] | None, probe: Future[list[str]] | None) -> Outcome:
        concurrency.wait_for([tidying] if tidying else [])
        return isolation.check(self.run, self.keys.plan, self.provisioner, probe)

    def _judge(self, result: Result, check: Callable[[], Outcome]) -> None:
        """A check fails by its outcome, or by raising an error that knows a better repair."""
        handle = self.run.handle
        began = time.monotonic()
        try:
            outcome = check()
            error = None if outcome.passed else self._failure(result.name, outcome)
        except OrchError as raised:
            error = raised
            outcome = Outcome(False, raised.message, raised.output)
        result.seconds = round(time.monotonic() - began, 3)
        result.status = "failed" if error else "passed"
        if error and error.code == "browser-missing":
            result.status = "blocked"
        result.summary = handle.mask(outcome.summary)
        result.screenshots = [path.relative_to(handle.folder.path).as_posix() for path in outcome.screenshots]
        evidence = f"{result.name}: {result.status}\n{outcome.summary}\n\n{error.output if error else outcome.evidence}"
        result.evidence_id = handle.folder.save_evidence(result.name, handle.mask(evidence))
        handle.folder.trace(
            "check",
            result.name,
            result.status,
            seconds=result.seconds,
            evidence_id=result.evidence_id,
            detail=result.summary,
            screenshots=result.screenshots,
        )
        handle.emit("check", f"{result.name}: {result.status}", PHASE, result.seconds)
        if error:
            error.evidence_id = result.evidence_id
            raise error

    def _failure(self, name: str, outcome: Outcome) -> OrchError:
        app = self.provisioner.get("container", APP)
        logs = readiness.recent_logs(self.run.runtime, app.id).splitlines()[-8:] if app else []
        step = outcome.next_step or f"Read the log and `orch logs {self.run.id}`, fix the cause"
        repair = f"{step}, then run `orch up {self.run.id}`."
        shown = "\n".join([outcome.evidence.rstrip(), *(["", "The app's last lines:", *logs] if logs else [])])
        return OrchError("not-ready", f"The check {name} failed: {outcome.summary}", repair, output=shown)

    def _process(self, states: States) -> Outcome:
        seen = []
        for role in (DATABASE, *self.keys.plan.services):
            repair = f"orch repair {self.run.id}"
            if role not in states:
                raise OrchError("not-ready", f"{role} is missing.", repair)
            state = states[role]
            if not self._is_as_it_should_be(role, states):
                code = f" (exit code {state.exit_code})" if state.status == "exited" else ""
                if state.status == "lost":
                    raise OrchError("not-ready", f"The node that runs {role} is lost.", repair)
                output = readiness.recent_logs(self.run.runtime, state.id)
                if state.has_succeeded and role not in (APP, DATABASE) and not self.keys.plan.services[role].ports:
                    repair += f", or if it is meant to end, give `services.{role}` the key `once: true`"
                raise OrchError("not-ready", f"{role} is {state.status}{code}.", repair, output=output)
            seen.append(f"{role}: {state.status}, PID {state.pid}, started {state.started_at}")
        return Outcome(True, f"{len(seen)} containers are as they should be", "\n".join(seen))

    def _is_as_it_should_be(self, role: str, states: States) -> bool:
        if role != DATABASE and role in states:
            return awaiting.is_in_order(self.keys.plan.services[role], states[role])
        return role in states and states[role].status == "running"

    def _outlast_workers(self, states: States) -> None:
        for role, service in self.keys.plan.services.items():
            if not (service.ports or service.spec.once or service.spec.healthcheck):
                age = (self.drift.now() - states[role].started) / 10**9
                self.run.background.pause(max(_WORKER_SECONDS - age, 0))

    def _database(self) -> Outcome:
        import psycopg

        try:
            (row,) = self.run.access.query(readiness.GREETING)
        except psycopg.Error as error:
            repair = f"orch repair {self.run.id}"
            raise OrchError("not-ready", "The database does not answer.", repair, output=str(error)) from None
        return Outcome(True, "a query over TCP as the app's role was answered", str(row))

    def _source(self, states: States) -> Outcome:
        """A PASS is about the code that is there now."""
        plan = self.keys.plan
        facts = self.provisioner.inventory.facts
        problems = [f"{role} is no longer in the contract" for role in facts.keys() - {DATABASE, *plan.services}]
        problems += filter(None, concurrency.each(lambda role: self._staleness(role, states[role].id), plan.services))
        problems += [f"{folder} has been changed since the service started" for folder in self.volumes.altered()]
        if facts[DATABASE].fingerprint != self.keys.database_fingerprint:
            problems.append("the database's image or settings have changed since it was made")
        has_copy = plan.mode == "copy" and any(each.mode for each in facts.values())
        if not problems and has_copy and not self.volumes.workspace.is_current():
            problems.append("the worktree has changed since it was copied")
        if problems:
            message = f"The environment is out of date: {'; '.join(problems)}."
            raise OrchError("not-ready", message, f"orch up {self.run.id}")
        return Outcome(
            True, "the services run the present source", f"source {selections.watched(plan, plan.app).digest}"
        )

    def _staleness(self, role: str, container: str) -> str | None:
        service = self.keys.plan.services[role]
        if changed := self.freshness.changed(service, container):
            return f"{role} started before these changed: {paths.summary(changed)}"
        if changed := self.freshness.changed_in_image(service, container):
            return f"the image of {role} was built before these changed: {paths.summary(changed)}"
        if self.provisioner.inventory.facts[role].fingerprint != self.keys.fingerprint(service):
            return f"the image, settings or variables of {role} have changed since it was made"
        if changed := self.drift.by_hand(role, container):
            return f"these were changed inside {role}, and a new container would differ: {paths.summary(changed)}"
        return None

    def _describe_resources(self, states: States) -> None:
        """Fills in the resource map with what the engine has."""
        plan = self.keys.plan
        resources = self.run.receipt.resources
        assert resources
        network = self.provisioner.get("network", NETWORK)
        if network:
            resources.network.id = network.id
            resources.network.subnet = next(map(str, self.run.runtime.subnets(network.id)), None)
        going = self.provisioner.leftovers()
        resources.volumes = sorted(each.name for each in self.provisioner.inventory.of("volume") if each not in going)
        for role, container in resources.containers.items():
            name = plan.contract.database.image if role == DATABASE else plan.services[role].spec.image
            container.id = states[role].id if role in states else None
            if name and role not in self.keys.builds:
                container.image = plan.settings.images.get(name, name)
            elif role in states:
                container.image = states[role].spec.image

    def _state_limits(self) -> None:
        plan = self.keys.plan
        limit = self.run.limit
        if not any(map(logs_in, plan.contract.verify)):
            limit(NO_LOGIN)
        if not any(check.browser for check in plan.contract.verify):
            limit("No check uses a browser, so scripts and layout were not exercised.")
        for role, service in plan.services.items():
            if service.conduct.may_finish and not service.spec.once:
                limit(f"Nothing waits for {role}, so it may have exited with 0, or may still be at work.")
            if service.spec.reload:
                limit(
                    f"{role} says `reload: true`, and is trusted to have picked up edits to its code, pages and assets."
                )
        for name, step in plan.steps.items():
            if step.network:
                limit(f"`{name}` has a route out, and what it reached was not checked.")
        if isinstance(self.run.runtime, Cluster):
            limit(f"No port is exposed. `orch open {self.run.id}` forwards the URLs to this machine.")
            return
        if plan.settings.publish != "127.0.0.1":
            limit(f"Ports are published on {plan.settings.publish}, as the settings say, not on loopback alone.")
        if not self.run.runtime.loopback_is_ours:
            limit(
                f"The URLs are on the engine's loopback, not this machine's. `orch open {self.run.id}` holds a tunnel."
            )
