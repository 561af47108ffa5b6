"""What the engine is asked for when a service's container is made."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from orchestrator.contract.services import Database, Service
from orchestrator.git import view
from orchestrator.identity import digest
from orchestrator.inventory import NETWORK
from orchestrator.labels import ServiceFacts
from orchestrator.lifecycle import workspace
from orchestrator.members import Member, data_role
from orchestrator.objects import bind_mount, volume_mount
from orchestrator.records import Json

if TYPE_CHECKING:
    from orchestrator.lifecycle.job import Job

OUTPUTS_PREFIX = "outputs."
STOP_SECONDS = 3


def fingerprint(job: Job, member: Member) -> str:
    """Changes exactly when the container has to be made again."""
    plan = job.plan
    files = [plan.mode, plan.owner.path, plan.contract.protected_branches] if member.binds else None
    return digest(
        member.spec.model_dump(mode="json", exclude_defaults=True, exclude={"start_timeout", "watch", "healthcheck"}),
        _image_key(job, member),
        plan.real.variables(member),
        [plan.real.command(command, member) for command in (member.spec.entrypoint, member.spec.command) if command],
        [plan.ports[member.role], plan.settings.publish, files, member.data, member.outputs],
    )


def service(job: Job, member: Member, image: Json, attached: Sequence[Json]) -> Json:
    plan, spec, scope = job.plan, member.spec, job.plan.real
    variables = scope.variables(member)
    facts = ServiceFacts(
        fingerprint(job, member),
        ports=[[port, host] for port, host in plan.ports[member.role].items()],
        address=plan.settings.publish,
        hosts=member.hosts,
        url=plan.urls().get(member.role),
        variables=sorted(variables),
        secrets=sorted({*scope.secret_variables(member), *(name for name in spec.pass_env if name in variables)}),
        mode=plan.mode if member.binds else None,
        protected=plan.contract.protected_branches,
        once=spec.once,
        code=member.is_code,
    )
    given = {"Entrypoint": spec.entrypoint, "Cmd": spec.command}
    body: Json = networked(job, facts, spec, variables) | {
        "Image": image["Id"],
        "User": user(job, member),
        "WorkingDir": member.workdir,
    }
    body["HostConfig"]["Mounts"] = list(attached)
    body["HostConfig"]["SecurityOpt"] = [*spec.security_opt, *security_options(job, attached)]
    return body | {key: scope.command(command, member) for key, command in given.items() if command is not None}


def networked(job: Job, facts: ServiceFacts, spec: Service | Database, variables: Mapping[str, str]) -> Json:
    """What all services have in common, the database among them."""
    network = job.objects.get("network", NETWORK)
    assert network
    host = {
        "Init": True,  # A process that is PID 1 ignores SIGTERM.
        "NetworkMode": network.name,
        "PortBindings": {
            f"{port}/tcp": [{"HostIp": facts.address, "HostPort": str(host)}] for port, host in facts.ports
        },
        # The engine's default driver may be one that cannot be read back.
        "LogConfig": {"Type": "json-file", "Config": {"max-size": "20m", "max-file": "2"}},
        "Memory": spec.mem_limit or 0,
        "NanoCpus": int((spec.cpus or 0) * 1e9),
        "ShmSize": spec.shm_size or 0,
    }
    return {
        "StopTimeout": STOP_SECONDS,
        **spec.engine_config(),
        "Env": [f"{name}={value}" for name, value in variables.items()],
        "Labels": spec.labels | facts.labels(),
        "ExposedPorts": {f"{port}/tcp": {} for port, _ in facts.ports},
        "NetworkingConfig": {"EndpointsConfig": {network.name: {"NetworkID": network.id, "Aliases": facts.hosts}}},
        "HostConfig": host | spec.engine_host_config(),
    }


def user(job: Job, member: Member) -> str:
    return "{}:{}".format(*job.user) if member.runs_as_host_user else member.spec.user or ""


def security_options(job: Job, attached: Sequence[Json]) -> list[str]:
    """SELinux denies a container the user's files. The other way out, relabelling them, would change the worktree."""
    needed = any(mount["Type"] == "bind" for mount in attached) and job.engine.has_security_option("selinux")
    return ["label=disable"] if needed else []


def outputs_roles(job: Job, member: Member) -> dict[str, str]:
    """A new image gets new volumes, which the engine fills from it."""
    key = _image_key(job, member)
    return {target: OUTPUTS_PREFIX + digest(member.in_worktree(target), key)[:12] for target in member.outputs}


def mounts(job: Job, member: Member, image: Json) -> list[Json]:
    """Makes the volumes and their mount points. An image's own `VOLUME` gets a labelled one, or it would leak."""
    found = list(binds(job, member))
    found += [{"Type": "tmpfs", "Target": each.target} for each in member.spec.volumes if each.type == "tmpfs"]
    covered = {*(mount["Target"] for mount in found), *(entry.partition(":")[0] for entry in member.spec.tmpfs)}
    declared = [path.rstrip("/") for path in image["Config"].get("Volumes") or ()]
    roles = {path: data_role(member.role, path) for path in declared if path not in covered}
    read_only = {each.target for each in member.spec.volumes if each.read_only}
    for target, role in (roles | member.data | outputs_roles(job, member)).items():
        mount_point = member.in_worktree(target)
        volume = job.objects.volume(role, mount_point)
        if mount_point and job.plan.mode == "mount":  # Or the engine would make it, as root.
            job.plan.path(mount_point).mkdir(parents=True, exist_ok=True)
        found.append(volume_mount(volume, target, from_image=True, read_only=target in read_only))
    return found


def binds(job: Job, member: Member) -> Iterator[Json]:
    plan = job.plan
    for bind in member.binds:
        if plan.mode == "mount":
            if not (path := plan.path(bind.source)).exists():
                path.mkdir(parents=True)
            yield bind_mount(path, bind.target, read_only=bind.read_only)
            if bind.source == ".":
                job.tasks.once("git view", lambda: view.refresh(plan.worktree)).result()
                for target, source in view.mounts(plan.worktree, bind.target).items():
                    yield bind_mount(source, target, read_only=True)
        elif bind.source == ".":
            yield volume_mount(workspace.copy(job), bind.target, read_only=bind.read_only)
        else:  # Only from API 1.45 can part of a volume be mounted by its name.
            folder = job.engine.existing("volume", workspace.copy(job).name)["Mountpoint"]
            yield bind_mount(f"{folder}/{bind.source}", bind.target, read_only=bind.read_only)


def _image_key(job: Job, member: Member) -> str:
    return job.recipes.image_key(member, lasting=member.spec.reload)
