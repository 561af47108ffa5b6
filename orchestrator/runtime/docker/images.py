"""Pulls, imports and builds images."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.records import Json
from orchestrator.core.transcript import Transcript
from orchestrator.runtime.docker import buildkit
from orchestrator.runtime.docker.connection import Connection, pieces
from orchestrator.runtime.docker.failures import refusal
from orchestrator.runtime.errors import Refusal, disk_full
from orchestrator.runtime.specs import BuildSpec

COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def pull(connection: Connection, name: str, progress: Progress, platform: str | None = None) -> None:
    """Uses the user's registry credentials. A name without a tag means `latest`."""
    action = f"pull {name}"
    progress(f"Pulling {name}")
    login, complaint = _login_for(name)
    try:
        with connection.api(action) as api:
            for line in pull_progress(
                _checked(action, api.pull(name, platform=platform, stream=True, decode=True, auth_config=login))
            ):
                progress(f"Pulling {name}: {line}")
    except Refusal as error:
        raise OrchError(
            "runtime-missing",
            f"The image {name} is not on the engine, and could not be pulled: {error.explanation}{complaint}",
            "Check the name, and `docker login` if it is private. With no registry, run `orch images build`.",
        ) from error


def _login_for(image: str) -> tuple[Json, str]:
    """The user's login or none, and why there is none. A public image is pulled even if their helper is broken."""
    from docker import auth
    from docker.errors import DockerException

    try:
        registry, _ = auth.resolve_repository_name(image)
        return dict(auth.load_config().resolve_authconfig(registry) or {}), ""
    except (DockerException, ValueError) as error:
        return {}, f" No login was sent: {error}"


def pull_progress(messages: Iterable[Json]) -> Iterator[str]:
    """A line for each layer that is finished and for each 25 MB, where the engine sends one for each chunk."""
    downloaded: dict[str, int] = {}
    finished: set[str] = set()
    reported = (0, 0)
    for message in messages:
        layer, status = message.get("id", ""), message.get("status")
        if status == "Downloading":
            downloaded[layer] = message.get("progressDetail", {}).get("current", 0)
        elif status in ("Pulling fs layer", "Pull complete", "Already exists"):
            downloaded.setdefault(layer, 0)
            if status != "Pulling fs layer":
                finished.add(layer)
        megabytes = sum(downloaded.values()) // 1_000_000
        if (stage := (len(finished), megabytes // 25)) != reported:
            reported = stage
            yield f"{len(finished)} of {len(downloaded)} layers, {megabytes} MB"


def import_image(connection: Connection, tar: Path | bytes, tag: str, changes: Sequence[str] = ()) -> str:
    """Makes an image of a root filesystem, and returns its ID. `changes` are Dockerfile instructions."""
    action = f"import {tag}"
    with io.BytesIO(tar) if isinstance(tar, bytes) else tar.open("rb") as source, connection.api(action) as api:
        answer = api.import_image_from_data(pieces(source), tag, changes=list(changes))
    *_, last = _checked(action, map(json.loads, answer.strip().split("\n")))
    return str(last["status"])


def import_labelled(connection: Connection, tar: bytes, tag: str, labels: Mapping[str, str]) -> None:
    escaped = {name: re.sub(r'["\\$]', r"\\\g<0>", value) for name, value in labels.items()}
    import_image(connection, tar, tag, [f'LABEL {name}="{value}"' for name, value in escaped.items()])


def build(connection: Connection, spec: BuildSpec, progress: Progress) -> None:
    tag = spec.tag
    transcript = Transcript(progress)
    reason = ""
    if spec.buildkit:
        reason = buildkit.build(connection.endpoint, spec, transcript)
    else:
        given: Json = {"dockerfile": spec.dockerfile, "tag": tag, "target": spec.target, "nocache": spec.no_cache}
        given |= {
            "fileobj": pieces(spec.context),
            "buildargs": {**spec.proxies, **spec.args},
            "labels": dict(spec.labels),
        }
        try:
            with connection.api(f"build {tag}") as api:
                answer = api.build(
                    **given, platform=spec.platform, custom_context=True, rm=True, forcerm=True, decode=True
                )
                for message in _checked(f"build {tag}", answer):
                    transcript.write(1, COLOURS.sub("", message.get("stream", "")).encode(errors="replace"))
        except Refusal as error:
            reason = error.explanation
            transcript.write(1, f"{reason}\n".encode(errors="replace"))
    output = transcript.finish()
    if reason:
        raise disk_full(f"build {tag}", output) or OrchError(
            "install-failed",
            f"The image {tag} could not be built: {reason}",
            "Fix the Dockerfile or the step that failed, then run `orch up`.",
            output=output,
        )


def _checked(action: str, messages: Iterable[Json]) -> Iterator[Json]:
    """The engine may report a failure inside an answer that began as a success."""
    for message in messages:
        if failure := message.get("errorDetail", {}).get("message") or message.get("error"):
            raise refusal(action, failure)
        yield message
