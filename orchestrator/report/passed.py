"""Finds the values of an environment's `passEnv` secrets, which orch saves nowhere and a diff may hold."""

import os
from contextlib import closing, suppress

from orchestrator.core.errors import OrchError
from orchestrator.report.evidence import Evidence
from orchestrator.runtime import endpoints
from orchestrator.runtime.handle import Handle


def learn(evidence: Evidence) -> list[str]:
    """Teaches them to the evidence's masker, from this process and the containers. Returns those that neither has."""
    names = [str(name) for name in evidence.facts.get("passedSecrets", ())]
    here = {name: os.environ[name] for name in names if os.environ.get(name)}
    evidence.mask.learn(here, declared=here)
    known = set(here)
    if names and not evidence.is_archive:
        owner = evidence.owner
        with suppress(OrchError), closing(endpoints.connect(endpoints.remembered(owner.recall().engine))) as runtime:
            handle = Handle(owner.environment, owner.repository, runtime, None, mask=evidence.mask)
            owned = handle.inventory(("container",))
            handle.learn_secrets(owned)
            known.update(name for facts in owned.facts.values() for name in facts.secrets)
    return [name for name in names if name not in known]
