"""The two places where an environment can run, for tests that must hold on both. Each is asked without orch."""

import os

from support.trees import engine, labelled

KINDS = "pods,secrets,configmaps,persistentvolumeclaims,networkpolicies"


class OnDocker:
    variables = {}  # noqa: RUF012

    def objects(self, tree):
        return set(tree.objects())

    def destroy_process(self, tree, role):
        with engine() as api:
            for container in self._labelled(tree, f"orch.role={role}").values():
                api.remove_container(container, force=True)

    def _labelled(self, tree, *more):
        return labelled(f"orch.home={os.environ['ORCH_HOME']}", f"orch.environment={tree.id}", *more)


class OnKubernetes:
    def __init__(self, namespace):
        self.namespace = namespace
        self.variables = namespace.variables

    def objects(self, tree):
        """With what it has left on the engine that builds for it."""
        found = self.namespace.items(KINDS, f"--selector=orch.environment={tree.id}")
        return {(each["kind"], each["metadata"]["name"]) for each in found} | set(tree.objects())

    def pod(self, tree, role):
        (found,) = self.namespace.items("pods", f"--selector=orch.environment={tree.id},orch.role={role}")
        return found

    def destroy_process(self, tree, role):
        self.namespace.kubectl("delete", "pod", self.pod(tree, role)["metadata"]["name"], "--grace-period=1")
