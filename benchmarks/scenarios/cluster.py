"""Environments on a Kubernetes cluster of two nodes, which shares this machine with the client."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial

from benchmarks import machine
from benchmarks.apps.wagtail import WAGTAIL
from benchmarks.cluster import kubectl, new_cluster, orch
from benchmarks.figures import Figure, Row, Target
from benchmarks.processes import Failure, at_once
from benchmarks.projects import Projects
from benchmarks.sides.orch import Orch
from benchmarks.timing import Watch, interleave

ENVIRONMENTS = 30
KINDS = "pods,services,secrets,configmaps,persistentvolumeclaims,networkpolicies,statefulsets"


def wagtail(projects: Projects, rounds: int) -> Iterator[Row]:
    """The manifests migrate and seed from nothing whatever the edit, so every row shares their samples."""
    project = projects.wagtail
    edits = {
        "one line in a template": WAGTAIL.template,
        "one line in a view": WAGTAIL.view,
        "one added migration": WAGTAIL.migration,
    }
    with new_cluster() as cluster:
        namespace = cluster.namespace("wagtail")
        kubectl.warm(cluster, project)
        orch.warm(cluster, namespace, project)
        sides = {case: partial(orch.new_environment, namespace, project, edit) for case, edit in edits.items()}
        sides["kubectl"] = partial(kubectl.new_environment, namespace, project, WAGTAIL.view)
        figures = interleave(rounds, sides)[""]
    for case in edits:
        compared = {"orch": figures[case], "kubectl": figures["kubectl"]}
        yield Row(f"Wagtail on Kubernetes, {case}", compared, Target("faster", 2))


def fleet(projects: Projects, rounds: int) -> Iterator[Row]:
    """The fleet is started once. `rounds` is the number of samples taken at each end."""
    project = projects.small
    count = min(ENVIRONMENTS, projects.sizes.environments)
    watch = Watch()
    with new_cluster() as cluster:
        namespace = cluster.namespace("fleet")
        orch.warm(cluster, namespace, project)
        sides = [orch.fresh(namespace, project) for _ in range(count)]
        objects_before = len(cluster.items(KINDS, f"--namespace={namespace.name}"))
        memory_before = machine.available_megabytes()
        for side in sides:
            earlier = len(namespace.requests())
            with watch("`up`"):
                side("up", side.id)
            watch.note("API requests in `up`", len(namespace.requests()) - earlier, "requests")
        memory = (memory_before - machine.available_megabytes()) / count
        objects = (len(cluster.items(KINDS, f"--namespace={namespace.name}")) - objects_before) / count
        healthy = sum(at_once(_is_healthy, sides, os.cpu_count() or 1))
        running = namespace.items("pods", "--field-selector=status.phase=Running")
        pods = Counter(pod["spec"]["nodeName"] for pod in running)
        fewest = min(pods[node] for node in cluster.nodes)

    ends = min(rounds, count // 2)
    for (what, figure), limit in zip(watch.laps.items(), (1.6, 1), strict=True):
        last = Figure(figure.samples[-ends:], figure.unit)
        first = Figure(figure.samples[:ends], figure.unit)
        yield Row(
            f"{what} on Kubernetes, the last and the first of {count}",
            {"Last": last, "First": first},
            Target("within", limit),
        )
    totals = {
        f"`health` passes on Kubernetes, with all {count} up": (healthy, "environments", Target("at least", count)),
        f"Of their {len(running)} pods, those on the emptier node": (fewest, "pods", Target("at least", 1)),
        "API objects for each": (objects, "objects", None),
        "Memory for each, by the fall in the host's available memory": (memory, "MB", None),
    }
    for what, (value, unit, target) in totals.items():
        yield Row(what, {"orch": Figure([value], unit)}, target)


def _is_healthy(side: Orch) -> bool:
    try:
        side("health", side.id)
    except Failure as failure:
        print(failure, file=sys.stderr)
        return False
    orch.require(side, side.project.answer)
    return True
