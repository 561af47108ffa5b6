"""Builds through the `docker` command, as BuildKit needs a session that the Engine's plain API does not offer."""

import os
import shutil
import subprocess
from subprocess import PIPE, STDOUT

from orchestrator.core.errors import OrchError
from orchestrator.core.transcript import Transcript
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.specs import BuildSpec

ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH")


def build(endpoint: Endpoint, spec: BuildSpec, transcript: Transcript) -> str:
    """Returns why the build failed, or nothing."""
    if not shutil.which("docker"):
        raise _missing("the `docker` command is not installed")
    # `docker build` then uses the engine's own builder, whichever one the user has selected for buildx.
    variables = {name: value for name, value in os.environ.items() if name not in (*ENGINE_VARIABLES, "BUILDX_BUILDER")}
    variables |= {"DOCKER_BUILDKIT": "1", "BUILDKIT_PROGRESS": "plain", **_aimed_at(endpoint)}
    command = ["docker", "build", f"--file={spec.dockerfile}", f"--tag={spec.tag}", f"--target={spec.target or ''}"]
    command += [f"--label={name}={value}" for name, value in spec.labels.items()]
    command += [f"--build-arg={name}={value}" for name, value in spec.args.items()]
    command += [f"--no-cache={spec.no_cache}", "-"]
    with subprocess.Popen(command, stdin=spec.context, stdout=PIPE, stderr=STDOUT, env=variables) as process:
        try:
            for line in process.stdout or ():
                transcript.write(1, line)
        except BaseException:
            process.terminate()
            raise
    if process.returncode == 0:
        return ""
    output = transcript.finish()
    if "buildx component is missing" in output:
        raise _missing("the `docker` command has no buildx plugin")
    errors = [line for line in output.splitlines() if line.lower().startswith("error")]
    return errors[-1] if errors else f"`docker build` exited with {process.returncode}"


def _aimed_at(endpoint: Endpoint) -> dict[str, str]:
    variables = {"DOCKER_HOST": endpoint.url}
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
