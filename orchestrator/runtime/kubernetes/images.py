"""The images and snapshots that the registry has. Each is tagged by its content key, and run by its digest."""

import base64
import gzip
import io
import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO

from orchestrator.core import cache, concurrency, shell
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest, slug
from orchestrator.core.records import Json
from orchestrator.runtime.interface import Runtime
from orchestrator.runtime.kubernetes import excerpts
from orchestrator.runtime.kubernetes.registry import Registry, checksum
from orchestrator.runtime.states import Image

_CACHED = re.compile(r"localhost/orch/\w+:(\w+-\w+)")
_SNAPSHOT = re.compile(r"orch\.\w+\.(\w+-\w+)")
"""The clone's key is left out of a tag, so that every clone finds what any has pushed."""
_ID = "orch.image-id"
_EXCERPT = "orch.excerpt"
_SHARED_EXCERPT_BYTES = 1 << 16
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar+"
_COMPRESSED = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}


@dataclass(frozen=True)
class Published:
    reference: str
    """What a pod names."""
    manifest: Json
    document: Json

    @property
    def config(self) -> Json:
        return self.document.get("config") or {}

    @property
    def architecture(self) -> str:
        return str(self.document["architecture"])

    @property
    def health_test(self) -> list[str]:
        test, *words = (self.config.get("Healthcheck") or {}).get("Test") or ["NONE"]
        return shell.argv(" ".join(words)) if test == "CMD-SHELL" else words

    @property
    def image(self) -> Image:
        config = self.config
        return Image(
            id=self.manifest["annotations"][_ID],
            tags=[self.reference],
            labels=config.get("Labels") or {},
            variables=dict(entry.partition("=")[::2] for entry in config.get("Env") or []),
            volumes=[path.rstrip("/") for path in config.get("Volumes") or ()],
            entrypoint=config.get("Entrypoint") or [],
            command=config.get("Cmd") or [],
            platform=f"{self.document['os']}/{self.architecture}",
            layers=self.document["rootfs"]["diff_ids"],
            parent="",
            bytes=sum(layer["size"] for layer in self.manifest["layers"]),
        )


class Images:
    def __init__(self, address: str, engine: Callable[[], Runtime | None]) -> None:
        """`engine` gives the one that builds, if it answers."""
        self._address = address
        self._engine = engine
        self._by_id: dict[str, Published] = {}

    @cached_property
    def registry(self) -> Registry:
        return Registry(self._address)

    def find(self, reference: str) -> Published | None:
        """A name means what it does on the engine. With none, it means what was last pushed under it."""
        is_name = not (reference.startswith("sha256:") or _CACHED.fullmatch(reference) or is_snapshot(reference))
        engine = self._engine() if is_name else None
        local = engine.image(reference) if engine else None
        reference = local.id if local else reference
        return self._by_id.get(reference) or self._read(_tag(reference))

    def require(self, reference: str) -> Published:
        if found := self.find(reference):
            return found
        raise OrchError("not-ready", f"{self.registry.name} no longer has {_tag(reference)}.", "Run `orch up`.")

    def publish(self, engine: Runtime, image: Image, name: str) -> None:
        """The name is given last, so it never stands for half an image."""
        known = self._read(_tag(image.id))
        manifest = known.manifest if known else self._push(engine, image)
        self.registry.put_manifest(_tag(image.id), manifest)
        self.registry.put_manifest(_tag(name), manifest)

    def publish_snapshot(self, name: str, labels: Mapping[str, str], tar: IO[bytes], tools: str) -> None:
        """It is the image `tools`, with one more layer."""
        base = self.require(tools)
        with tempfile.TemporaryFile() as file:
            shutil.copyfileobj(tar, file)
            identity = checksum(file)
            layer = self._push_layer(file, identity)
        document = {key: value for key, value in base.document.items() if key != "history"}
        document["rootfs"] = {"type": "layers", "diff_ids": [*base.image.layers, identity]}
        document["config"] = {**base.config, "Labels": dict(labels)}
        config = self.registry.write(io.BytesIO(json.dumps(document).encode()), _CONFIG)
        layers = [*base.manifest["layers"], layer]
        self.registry.put_manifest(
            _tag(name), {"config": config, "layers": layers, "annotations": {_ID: config["digest"]}}
        )

    def excerpt(self, reference: str, path: str) -> bytes:
        """As `excerpts.of`. That takes the whole image, so a small one is left in the registry for other machines."""
        found = self.require(reference)
        tag = f"excerpt-{digest(found.reference.rpartition('@')[2], path)[:32]}"
        file = cache.folder("downloads") / tag
        with suppress(OSError, EOFError):
            return gzip.decompress(file.read_bytes())
        if shared := self.registry.manifest(tag):
            packed = base64.b64decode(shared[0]["annotations"][_EXCERPT])
        else:
            packed = gzip.compress(excerpts.of(self._layers(found), path), 1)
            if len(packed) < _SHARED_EXCERPT_BYTES:
                self._share(tag, packed)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(packed)
        shutil.move(draft.name, file)
        return gzip.decompress(packed)

    def file(self, reference: str, path: str) -> bytes:
        """Empty if the image lacks it."""
        if not (excerpt := self.excerpt(reference, path)):
            return b""
        with tarfile.open(fileobj=io.BytesIO(excerpt)) as tar:
            content = tar.extractfile(tar.getmembers()[0])
            return content.read() if content else b""

    def close(self) -> None:
        if "registry" in vars(self):
            self.registry.close()

    def _share(self, tag: str, packed: bytes) -> None:
        with suppress(OrchError):  # This user may only read.
            empty = self.registry.write(io.BytesIO(b"{}"), "application/vnd.oci.empty.v1+json")
            manifest = {"artifactType": "application/vnd.orch.excerpt", "config": empty, "layers": [empty]}
            self.registry.put_manifest(tag, manifest | {"annotations": {_EXCERPT: base64.b64encode(packed).decode()}})

    def _layers(self, found: Published) -> Iterator[IO[bytes]]:
        for layer in found.manifest["layers"]:
            with tempfile.TemporaryFile() as file:
                self.registry.read(layer, file)
                yield file

    def _read(self, tag: str) -> Published | None:
        if not (found := self.registry.manifest(tag)):
            return None
        manifest, identity = found
        id = manifest["annotations"][_ID]
        if id not in self._by_id:
            document = io.BytesIO()
            self.registry.read(manifest["config"], document)
            self._by_id[id] = Published(f"{self.registry.name}@{identity}", manifest, json.load(document))
        return self._by_id[id]

    def _push(self, engine: Runtime, image: Image) -> Json:
        """Returns its manifest."""
        with tempfile.NamedTemporaryFile() as saved:
            saved.writelines(engine.export_image(image.id))
            saved.flush()

            def member(name: str, use: Callable[[IO[bytes]], Json]) -> Json:
                with tarfile.open(saved.name) as tar:
                    file = tar.extractfile(name)
                    assert file
                    return use(file)

            index = member("manifest.json", lambda file: dict(json.load(file)[0]))
            layers = concurrency.each(
                lambda pair: member(pair[0], lambda file: self._push_layer(file, pair[1])),
                zip(index["Layers"], image.layers, strict=True),
            )
            config = member(index["Config"], lambda file: self.registry.write(file, _CONFIG))
        return {"config": config, "layers": layers, "annotations": {_ID: image.id}}

    def _push_layer(self, file: IO[bytes], identity: str) -> Json:
        """What a layer was compressed to is remembered, since most are a base image's."""
        key = digest("layer", identity)
        known: Json = json.loads(cache.verdict(key) or "{}")
        if known and self.registry.has(known):
            return known
        file.seek(0)
        if compression := _COMPRESSED.get(file.read(2)):
            return self.registry.write(file, _LAYER + compression)
        file.seek(0)
        with tempfile.TemporaryFile() as packed:
            with gzip.GzipFile("", "wb", 1, packed, mtime=0) as packer:
                shutil.copyfileobj(file, packer, 1 << 20)
            blob = self.registry.write(packed, f"{_LAYER}gzip")
        cache.keep_verdict(key, json.dumps(blob))
        return blob


def is_snapshot(name: str) -> bool:
    return bool(_SNAPSHOT.fullmatch(name))


def _tag(reference: str) -> str:
    if reference.startswith("sha256:"):
        return f"id-{reference.partition(':')[2]}"
    if keyed := _CACHED.fullmatch(reference) or _SNAPSHOT.fullmatch(reference):
        return keyed[1]
    return f"name-{slug(reference.rpartition('/')[2])}-{digest(reference)[:12]}"
