"""A second Postgres in the fixture's state, for one command, so that a test suite never costs the developer's data."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator import locks, members
from orchestrator.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.inventory import SCRATCH_PREFIX, Thing
from orchestrator.lifecycle import awaiting, bodies, database, install, mounts, readiness, snapshots, start, steps
from orchestrator.lifecycle.job import Job, Request
from orchestrator.lifecycle.up import lend
from orchestrator.objects import step_role
from orchestrator.resources import PORTS
from orchestrator.site import Site


@contextmanager
def scratch_database(site: Site, worktree: Worktree, request: Request) -> Iterator[Thing]:
    """The lock on its name tells other commands that it is in use. If this process dies, the next one removes it."""
    role = SCRATCH_PREFIX + os.urandom(4).hex()
    with locks.held(site.existing().owner.name(role)):
        job = None
        try:
            with site.locked(), lend(site, worktree, request) as job:
                thing = _build(job, role)
            yield thing
        finally:
            if job:
                with suppress(OrchError):
                    job.objects.remove([job.objects.get("container", role)], routine=True)


def _build(job: Job, role: str) -> Thing:
    snapshot = snapshots.obtain(job)
    thing = _start(job, role, snapshot)
    if snapshot.remaining:
        job.objects.tidy(job.objects.leftovers())  # The builder, and the environment's own sidecars, leave the network.
        job.tasks.forget(steps.concerns_sealed_network)
        steps.admit(job, thing, job.plan.database_hosts)
        _start_spare_sidecars(job)
        for name in snapshot.remaining:
            with steps.freeze(job, steps.declared(job)[name]) as files:
                steps.run(steps.open_bench(job, name, files=files), name, job.plan.real)
    return thing


def _start(job: Job, role: str, snapshot: snapshots.Snapshot) -> Thing:
    while True:
        thing = database.create(job, snapshot.image, role=role, published=random.choice(PORTS))
        try:
            job.engine.start(thing.id)
            break
        except OrchError as error:
            if not start.PORT_TAKEN.search(error.message):
                raise
            job.objects.remove([thing], routine=True)
    readiness.wait(job.engine, thing, readiness.database_probe(job.access, role), readiness.DATABASE_SECONDS)
    return thing


def _start_spare_sidecars(job: Job) -> None:
    """A seed may write to them, and must not write to the environment's own."""
    network = steps.sealed_network(job).name
    for role in members.backing(job.plan.members, with_database=True):
        member = job.plan.members[role]
        body = bodies.service(job, member, install.image_of(job, member), list(mounts.binds(job, member)))
        body["HostConfig"] |= {"NetworkMode": network, "PortBindings": {}}
        body["NetworkingConfig"] = {"EndpointsConfig": {network: {"Aliases": member.hosts}}}
        thing = job.objects.container(step_role(role), body)
        job.engine.start(thing.id)
        awaiting.until_started(job, member, thing)
