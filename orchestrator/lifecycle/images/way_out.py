"""Gives the company's proxy and certificate authorities to what downloads. Neither is part of any cache's key."""

import re
from collections.abc import Iterable

from orchestrator.core import egress
from orchestrator.core.egress import Egress
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.core.settings import Settings, settings_path
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.run import Run
from orchestrator.plan import dockerfile
from orchestrator.plan.builds import ImageBuild
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.provisioner import Provisioner

_UNTRUSTED = re.compile(
    r"CERTIFICATE_VERIFY_FAILED|UnknownIssuer|unable to get local issuer|self.signed certificate|SELF_SIGNED_CERT"
    r"|certificate signed by unknown authority|certificate (verification|verify) failed",
    re.IGNORECASE,
)
_NO_PROXY = re.compile(
    r"ProxyError|Proxy Authentication Required|proxyconnect|tunnel(ing socket| error)", re.IGNORECASE
)


def of(run: Run, settings: Settings, script: str = "") -> Egress:
    """A `script` that names a proxy variable may record its value in an image, so it gets no password."""
    way = Egress.find(settings, run.runtime.proxies(), run.runtime.info.name_of_host)
    run.handle.mask.add(way.passwords)
    named = egress.PROXY_VARIABLE.search(re.sub(r"(?m)^\s*#.*", "", script))
    if not (named and way.passwords):
        return way
    run.note(
        f"The build or install names {named[0]}, which could keep the proxy's password in the image, so it gets the "
        "proxy without a login. Take that line out: every command has the variable anyway."
    )
    return way.anonymous()


def provide(
    run: Run, settings: Settings, container: str, direct: Iterable[str] = (), script: str = ""
) -> dict[str, str]:
    """Puts the authorities in a step's container, and returns the variables for its commands."""
    way = of(run, settings, script)
    if files := way.files:
        with tar_of(files) as tar:
            run.runtime.put(container, "/", tar)
    return way.trust_variables | way.proxy_variables(direct)


def trusting(build: ImageBuild, provisioner: Provisioner, way: Egress) -> str:
    """The Dockerfile, with the authorities copied from an image. In the context, `COPY .` would take them too."""
    files = way.files
    if not (files and build.bases):
        return build.text
    key = digest({path: content.decode() for path, content in files.items()})
    cached = CachedImage(provisioner.runtime, provisioner.cache_entry("trust", key))
    image, _ = cached.obtain(lambda: cached.save_files(files))
    if not (build.platform or "--platform" in build.text):
        return dockerfile.trusting(build.text, cached.tag, egress.FOLDER, way.trust_variables)
    # The builder would look for the image on the platform of the stage that copies from it.
    text = dockerfile.with_first_stage(build.text, f"FROM --platform={image.platform} {cached.tag} AS orch-trust")
    return dockerfile.trusting(text, "orch-trust", egress.FOLDER, way.trust_variables)


def explain(error: OrchError) -> None:
    """A download that the network refused is no fault of the project's."""
    if _UNTRUSTED.search(error.output or ""):
        error.message += " A server's certificate was not trusted."
        error.repair = f"Name the file with your company's CA under `certificates` in {settings_path()}."
    elif _NO_PROXY.search(error.output or ""):
        error.message += " The proxy could not be used."
        error.repair = "orch doctor"
