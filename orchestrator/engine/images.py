"""Pulls, imports and builds images."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from orchestrator.engine.connection import Connection
from orchestrator.engine.failures import disk_full, refusal
from orchestrator.engine.transcript import Transcript
from orchestrator.errors import OrchError
from orchestrator.events import Progress

COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class _Refused(Exception):
    """The engine reports a failure inside an answer that began as a success."""


def pull(connection: Connection, name: str, progress: Progress) -> None:
    """Uses the user's registry credentials. A name without a tag means `latest`."""
    from docker.errors import DockerException

    with connection.translated(f"pull {name}"):
        progress(f"Pulling {name}")
        try:
            for line in pull_progress(_messages(connection.api.pull(name, stream=True, decode=True))):
                progress(f"Pulling {name}: {line}")
        except (_Refused, DockerException) as error:
            reason = str(getattr(error, "explanation", None) or error)
            raise disk_full(f"pull {name}", reason) or OrchError(
                "runtime-missing",
                f"The image {name} is not on the engine, and could not be pulled: {reason}",
                "Check the name, and `docker login` if it is private. With no registry, run `orch images build`.",
            ) from error


def pull_progress(messages: Iterable[dict[str, Any]]) -> Iterator[str]:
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
    from docker.utils import parse_repository_tag

    from orchestrator.engine.transport import upload

    repository, version = parse_repository_tag(tag)
    query = {"fromSrc": "-", "repo": repository, "tag": version, "changes": list(changes)}
    action = f"import {tag}"
    with io.BytesIO(tar) if isinstance(tar, bytes) else tar.open("rb") as source, connection.translated(action):
        try:
            *_, last = _messages(upload(connection.api, "/images/create", query, source))
        except _Refused as error:
            raise refusal(action, str(error)) from error
    return str(last["status"])


def build(
    connection: Connection,
    context: IO[bytes],
    *,
    dockerfile: str,
    tag: str,
    args: Mapping[str, str],
    target: str | None,
    labels: Mapping[str, str],
    no_cache: bool,
    buildkit: bool,
    progress: Progress,
) -> None:
    """`context` is a tar, and `dockerfile` a path inside it."""
    from docker.errors import APIError

    transcript, reason = Transcript(progress), ""
    if buildkit:
        from orchestrator.engine.buildkit import build_with_cli

        options = [f"--file={dockerfile}", f"--tag={tag}"]
        options += [f"--label={name}={value}" for name, value in labels.items()]
        options += [f"--build-arg={name}={value}" for name, value in args.items()]
        options += ([f"--target={target}"] if target else []) + (["--no-cache"] if no_cache else [])
        reason = build_with_cli(connection.endpoint, context, options, transcript)
    else:
        with connection.translated(f"build {tag}"):
            try:
                answer = connection.api.build(
                    fileobj=context,
                    custom_context=True,
                    dockerfile=dockerfile,
                    tag=tag,
                    buildargs=connection.proxies() | dict(args),
                    target=target,
                    labels=dict(labels),
                    nocache=no_cache,
                    rm=True,
                    forcerm=True,
                    decode=True,
                )
                for message in _messages(answer):
                    transcript.write(1, COLOURS.sub("", message.get("stream", "")).encode(errors="replace"))
            except (_Refused, APIError) as error:
                reason = str(getattr(error, "explanation", None) or error)
                transcript.write(1, f"{reason}\n".encode(errors="replace"))
    output = transcript.finish()
    if reason:
        raise disk_full(f"build {tag}", output) or OrchError(
            "install-failed",
            f"The image {tag} could not be built: {reason}",
            "Fix the Dockerfile or the step that failed, then run `orch up`.",
            output=output,
        )


def _messages(answer: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for message in answer:
        if failure := message.get("errorDetail", {}).get("message") or message.get("error"):
            raise _Refused(failure)
        yield message
