"""Gives the company's proxy and certificate authorities to what downloads. Neither is part of any cache's key."""

import re
from collections.abc import Iterable

from orchestrator.core.egress import Egress
from orchestrator.core.errors import OrchError
from orchestrator.core.identity import digest
from orchestrator.core.settings import Settings, settings_path
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.run import Run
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


def of(run: Run, settings: Settings) -> Egress:
    egress = Egress.find(settings, run.runtime.proxies(), run.runtime.info.name_of_host)
    run.handle.mask.add(egress.passwords)
    return egress


def provide(run: Run, settings: Settings, container: str, direct: Iterable[str] = ()) -> dict[str, str]:
    """Puts the authorities in a step's container, and returns the variables for its commands."""
    egress = of(run, settings)
    if files := egress.files:
        with tar_of(files) as tar:
            run.runtime.put(container, "/", tar)
    return egress.trust_variables | egress.proxy_variables(direct)


def trust_image(provisioner: Provisioner, egress: Egress) -> str:
    """The tag of an image for a build to copy the authorities from. In its context, `COPY .` would take them too."""
    files = egress.files
    key = digest({path: content.decode() for path, content in files.items()})
    cached = CachedImage(provisioner.runtime, provisioner.cache_entry("trust", key))
    cached.obtain(lambda: cached.save_files(files))
    return cached.tag


def explain(error: OrchError) -> None:
    """A download that the network refused is no fault of the project's."""
    if _UNTRUSTED.search(error.output or ""):
        error.message += " A server's certificate was not trusted."
        error.repair = f"Name the file with your company's CA under `certificates` in {settings_path()}."
    elif _NO_PROXY.search(error.output or ""):
        error.message += " The proxy could not be used."
        error.repair = "orch doctor"
