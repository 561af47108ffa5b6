"""Chromium's command line: what it may reach, and what it need not start."""

import os
import re
from urllib.parse import urlsplit

from orchestrator.checks.addresses import host_and_port
from orchestrator.checks.target import Target
from orchestrator.core.errors import OrchError

_QUIET = ("--no-proxy-server", "--disable-background-networking", "--disable-domain-reliability", "--no-pings")
# Whatever the flags say, Chromium 156 asks these about updates, and about the forms and passwords that it sees.
_BACKGROUND_HOSTS = ("update.googleapis.com", "content-autofill.googleapis.com", "passwordsleakcheck-pa.googleapis.com")
_THIS_MACHINE = ("localhost", "localhost.", "*.localhost", "*.localhost.", "127.*", "0.0.0.0", "::*")
# WebRTC sends UDP without asking the resolver. Chrome and the headless shell each have their own switch.
_NO_UDP = [f"--{prefix}webrtc-ip-handling-policy=disable_non_proxied_udp" for prefix in ("", "force-")]

# Even when headless, Chromium 156 loads its address bar's pop-ups as web pages, for a quarter of a check's CPU time.
_UNUSED_FEATURES = ("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess")
# Only the last --disable-features counts, so those of Playwright 1.66 that bear on a check are repeated.
_PLAYWRIGHTS_FEATURES = (
    "AimEnabled",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsFirstBalancedModeAutoEnable",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
    "ThirdPartyStoragePartitioning",
)


def flags(target: Target) -> list[str]:
    return [
        *_QUIET,
        *(_NO_UDP if target.is_driven else ()),
        "--no-zygote",
        f"--disable-features={','.join(_UNUSED_FEATURES + _PLAYWRIGHTS_FEATURES)}",
        f"--host-resolver-rules={', '.join(_resolver_rules(target))}",
    ]


def _resolver_rules(target: Target) -> list[str]:
    """Every connection passes these, by name or number, from a page, frame or worker. The first that fits wins."""
    rules = [f"EXCLUDE {host}" for host in _allowed_hosts()]
    for service, url in target.urls.items():
        parts = urlsplit(url)
        rules.append(f"MAP {parts.hostname}:{parts.port or 80} {host_and_port(target, service)}")
    closed = ("*",) if target.is_driven else _BACKGROUND_HOSTS + _THIS_MACHINE
    return rules + [f"MAP {host} ~NOTFOUND" for host in closed]


def _allowed_hosts() -> list[str]:
    hosts = os.environ.get("ORCH_BROWSER_HOSTS", "").replace(",", " ").lower().split()
    for host in hosts:
        if not re.fullmatch(r"[a-z0-9_.-]+", host):
            repair = "List names alone, as in ORCH_BROWSER_HOSTS=cdn.jsdelivr.net,unpkg.com."
            raise OrchError("usage", f"ORCH_BROWSER_HOSTS has `{host}`, which is not a host name.", repair)
    return hosts
