"""Builds through the `docker` command, as BuildKit needs a session that the Engine's plain API does not offer."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from urllib.parse import urlsplit

from orchestrator.core.errors import OrchError
from orchestrator.core.transcript import Transcript
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.specs import BuildSpec

ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")
_FRONTEND = re.compile(rb"(?i)\A#\s*syntax\s*=\s*(docker\.io/)?docker/dockerfile([:@]\S*)?\s*?\n")
_NOT_UNDERSTOOD = re.compile(r"parse error|unknown (flag|instruction)|unsupported modifier", re.IGNORECASE)


def is_available() -> bool:
    """Whether `docker build` would use it here."""
    if os.environ.get("DOCKER_BUILDKIT") == "0" or not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "buildx", "version"], stdin=DEVNULL, capture_output=True).returncode == 0


def build(endpoint: Endpoint, spec: BuildSpec, transcript: Transcript) -> str:
    """Returns why the build failed, or nothing."""
    if not shutil.which("docker"):
        raise _missing("the `docker` command is not installed")
    # From a tar, BuildKit would not heed .dockerignore.
    with tempfile.TemporaryDirectory(prefix="orch-build-") as folder:
        context = Path(folder, "context")
        with tarfile.open(fileobj=spec.context, mode="r|") as tar:
            tar.extractall(context, filter="tar")
        # The engine's own reader of Dockerfiles comes first: `# syntax` takes a registry, and a working login helper.
        dockerfile = context / spec.dockerfile
        written = dockerfile.read_bytes()
        dockerfile.write_bytes(_FRONTEND.sub(b"", written))
        exit_code = _run(endpoint, spec, context, transcript)
        if exit_code and _FRONTEND.search(written) and _NOT_UNDERSTOOD.search(transcript.finish()):
            dockerfile.write_bytes(written)
            exit_code = _run(endpoint, spec, context, transcript)
    if not exit_code:
        return ""
    output = transcript.finish()
    if "buildx component is missing" in output:
        raise _missing("the `docker` command has no buildx plugin")
    errors = [line for line in output.splitlines() if line.lower().startswith("error")]
    return errors[-1] if errors else f"`docker build` exited with {exit_code}"


def _run(endpoint: Endpoint, spec: BuildSpec, context: Path, transcript: Transcript) -> int:
    command = ["docker", "build", f"--file={context / spec.dockerfile}", f"--tag={spec.tag}"]
    command += [f"--platform={spec.platform}"] if spec.platform else []
    command += [f"--label={name}={value}" for name, value in spec.labels.items()]
    # A proxy's value goes by the environment, since anyone can read a command line.
    command += [f"--build-arg={name}" for name in spec.proxies]
    command += [f"--build-arg={name}={value}" for name, value in spec.args.items()]
    command += [f"--target={spec.target or ''}", f"--no-cache={spec.no_cache}", str(context)]
    with subprocess.Popen(
        command, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, env=_variables(endpoint, spec)
    ) as process:
        try:
            for line in process.stdout or ():
                transcript.write(1, line)
        except BaseException:
            process.terminate()
            raise
    return process.returncode


def _variables(endpoint: Endpoint, spec: BuildSpec) -> dict[str, str]:
    # `docker build` then uses the engine's own builder, whichever one the user has selected for buildx.
    variables = {name: value for name, value in os.environ.items() if name not in (*ENGINE_VARIABLES, "BUILDX_BUILDER")}
    variables |= {"DOCKER_BUILDKIT": "1", "BUILDKIT_PROGRESS": "plain", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
    variables |= {"DOCKER_HOST": endpoint.url, **spec.proxies}
    if endpoint.scheme == "tcp":  # The command itself must not take the proxy to the engine.
        direct = filter(None, [variables.get("no_proxy"), urlsplit(endpoint.url).hostname])
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(direct))
    if endpoint.tls:
        switch = "DOCKER_TLS_VERIFY" if endpoint.verify else "DOCKER_TLS"
        variables |= {switch: "1", "DOCKER_CERT_PATH": endpoint.certificates}
    return variables


def _missing(reason: str) -> OrchError:
    return OrchError(
        "runtime-missing",
        f"The Dockerfile needs BuildKit, and {reason}.",
        "Install Docker's command line with its buildx plugin.",
    )
