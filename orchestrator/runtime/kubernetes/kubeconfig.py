"""Which cluster and namespace to speak to, chosen as `kubectl` chooses."""

import os
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from lightkube import ConfigError, KubeConfig, SingleConfig

from orchestrator.core import settings
from orchestrator.core.errors import OrchError
from orchestrator.runtime.kubernetes.endpoint import SCHEME, ClusterEndpoint


def current() -> ClusterEndpoint:
    config = _load(_files())
    return ClusterEndpoint(_url(config), str(config.fname or ""), config.context_name, settings.registry())


def of(endpoint: ClusterEndpoint) -> SingleConfig:
    """The file may have gone, as a CI job's does, or its context may have come to mean another cluster."""
    is_there = Path(endpoint.kubeconfig).is_file()
    config = _load([Path(endpoint.kubeconfig)], endpoint.context) if is_there else _load(_files())
    if _url(config).rpartition("/")[0] != endpoint.url.rpartition("/")[0]:
        message = f"The kubeconfig now leads to {config.cluster.server}, and not to {endpoint.url}."
        raise OrchError("engine-unreachable", message, "Set KUBECONFIG to a file for that cluster.")
    if config.user and config.user.exec:  # lightkube 1.0 knows only the older name of the same protocol.
        config.user.exec.apiVersion = "client.authentication.k8s.io/v1beta1"
    return config


def _files() -> list[Path]:
    named = os.environ.get("KUBECONFIG")
    paths = named.split(os.pathsep) if named else ["~/.kube/config"]
    files = [file for path in paths if (file := Path(path).expanduser().absolute()).is_file()]
    if named and not files:
        raise _unusable(f"there is no {named}")
    return files


def _load(files: list[Path], context: str | None = None) -> SingleConfig:
    """With no file, it is the service account of the pod that orch runs in."""
    try:
        configs = [KubeConfig.from_file(file) for file in files] or [KubeConfig.from_service_account()]
        context = context or next(filter(None, (each.current_context for each in configs)), None)
        found = next((each for each in configs if context in each.contexts), configs[0]).get(context)
    except yaml.YAMLError as error:  # Its text would quote the file, which holds keys.
        raise _unusable("it is not YAML") from error
    except (ConfigError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise _unusable(f"{type(error).__name__}: {error}" if files else "there is none") from error
    assert found
    return found


def _url(config: SingleConfig) -> str:
    server = urlsplit(config.cluster.server)
    return f"{SCHEME}{server.netloc}{server.path.rstrip('/')}/{config.namespace}"


def _unusable(reason: str) -> OrchError:
    repair = "Set KUBECONFIG to a file with which `kubectl get pods` works."
    return OrchError("engine-unreachable", f"The kubeconfig cannot be used: {reason}.", repair)
