"""Compares what the user may do in the namespace with the Role that orch ships."""

import yaml

from orchestrator.core import concurrency
from orchestrator.core.bundled import bundled
from orchestrator.runtime.kubernetes.api import ROLE_FILE, Api


def missing(api: Api, namespace: str) -> list[str]:
    def is_allowed(wanted: tuple[str, str, str]) -> bool:
        group, path, verb = wanted
        resource, _, part = path.partition("/")
        asked = {"namespace": namespace, "group": group, "resource": resource, "subresource": part, "verb": verb}
        review = {"spec": {"resourceAttributes": asked}}
        answer = api.send("review rights", "POST", "apis/authorization.k8s.io/v1/selfsubjectaccessreviews", json=review)
        return bool(answer.json()["status"]["allowed"])

    rules = yaml.safe_load(bundled(ROLE_FILE).read_bytes())["rules"]
    needed = [
        (rule["apiGroups"][0], path, verb) for rule in rules for path in rule["resources"] for verb in rule["verbs"]
    ]
    answers = concurrency.each(is_allowed, needed)
    return [f"{verb} {path}" for (_, path, verb), allowed in zip(needed, answers, strict=True) if not allowed]
