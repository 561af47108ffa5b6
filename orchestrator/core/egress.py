"""The way out of a company's network: its proxy and its certificate authorities, for steps that download."""

import base64
import os
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import certifi

from orchestrator.core.errors import OrchError
from orchestrator.core.settings import Settings, settings_path

FOLDER = "/etc/orch-trust"
"""Where a container finds `Egress.files`."""
BUNDLE = f"{FOLDER}/ca.pem"
PROXY_VARIABLE = re.compile(r"\b(?:https?|ftp|all)_proxy\b", re.IGNORECASE)

_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE",  # OpenSSL, uv, Go, Ruby, apk and Composer.
    "REQUESTS_CA_BUNDLE",  # Poetry, Pipenv and conda.
    "CURL_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",  # npm, Yarn, pnpm and Bun.
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "HEX_CACERTS_PATH",
)
_CONFIGURATIONS = {"APT_CONFIG": f'Acquire::https::CaInfo "{BUNDLE}";\n', "WGETRC": f"ca_certificate = {BUNDLE}\n"}
"""For the tools that take a bundle only from a file of settings, by the variable that names that file."""
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_LOGIN = re.compile(r"^(?P<scheme>\w+://)?[^:]*(?::(?P<password>.*))?@")
_LOOPBACK = re.compile(r"(?:^|(?<=[/@]))(?:localhost|127(?:\.\d+){3}|\[::1\])(?=:\d+/?$|/?$)")


@dataclass(frozen=True)
class Egress:
    proxies: Mapping[str, str]
    """By the variable's name in lower case."""
    authorities: list[str]
    """In PEM, those that the public roots do not include."""
    unusable: list[str]
    """The proxies on this machine's loopback, which no container can reach."""

    @classmethod
    def find(cls, settings: Settings, of_engine: Mapping[str, str], host_name: str | None = None) -> "Egress":
        """The settings' proxy, or else the engine's, or else this shell's.

        `host_name` is what containers call this machine, where they reach its loopback that way.
        """
        proxies = _chosen_proxies(settings, of_engine)
        if host_name:
            proxies = {
                name: _LOOPBACK.sub(host_name, url) if name != "no_proxy" else url for name, url in proxies.items()
            }
        local = {name for name, url in proxies.items() if name != "no_proxy" and _LOOPBACK.search(url)}
        unusable = sorted({without_login(proxies[name]) for name in local})
        usable = {name: url for name, url in proxies.items() if name not in local}
        return cls(usable if usable.keys() - {"no_proxy"} else {}, _authorities(settings), unusable)

    @property
    def addresses(self) -> set[str]:
        return {url if "://" in url else f"http://{url}" for name, url in self.proxies.items() if name != "no_proxy"}

    @property
    def passwords(self) -> set[str]:
        written = filter(None, (login["password"] for login in map(_LOGIN.match, self.addresses) if login))
        return {form for password in written for form in (password, unquote(password))}

    @property
    def files(self) -> dict[str, bytes]:
        """Most tools use the bundle in place of their own, so it has the public roots too."""
        if not self.authorities:
            return {}
        files = {BUNDLE: "".join([*self.authorities, *_public_roots()])}
        files |= {f"{FOLDER}/{name.lower()}": text for name, text in _CONFIGURATIONS.items()}
        return {path: text.encode() for path, text in files.items()}

    @property
    def trust_variables(self) -> dict[str, str]:
        if not self.authorities:
            return {}
        return dict.fromkeys(_BUNDLE_VARIABLES, BUNDLE) | {name: f"{FOLDER}/{name.lower()}" for name in _CONFIGURATIONS}

    def proxy_variables(self, direct: Iterable[str] = ()) -> dict[str, str]:
        """In both cases, as tools differ. The `direct` hosts are reached without the proxy."""
        if not self.proxies:
            return {}
        exceptions = ",".join(filter(None, [self.proxies.get("no_proxy"), "localhost", "127.0.0.1", *direct]))
        variables = {**self.proxies, "no_proxy": exceptions}
        return variables | {name.upper(): value for name, value in variables.items()}

    def anonymous(self) -> "Egress":
        return replace(self, proxies={name: without_login(url) for name, url in self.proxies.items()})


def without_login(url: str) -> str:
    return _LOGIN.sub(r"\g<scheme>", url)


def bundles(settings: Settings) -> list[Path]:
    """The files that name the authorities. A variable that leads nowhere is passed over, as most tools do."""
    if settings.certificates is not None:
        return [settings_path().parent / Path(settings.certificates).expanduser()] if settings.certificates else []
    named = dict.fromkeys(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)))
    return [Path(name) for name in named if Path(name).is_file() and os.access(name, os.R_OK)]


def _chosen_proxies(settings: Settings, of_engine: Mapping[str, str]) -> dict[str, str]:
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    of_shell = {name: os.environ.get(name) or os.environ.get(name.upper(), "") for name in names}
    if settings.proxy is not None:
        chosen = {"http_proxy": settings.proxy, "https_proxy": settings.proxy, "no_proxy": of_shell["no_proxy"]}
    else:
        chosen = {name.lower(): value for name, value in of_engine.items()} or of_shell
    if settings.no_proxy is not None:
        chosen["no_proxy"] = settings.no_proxy
    return {name: value for name, value in chosen.items() if value}


def _authorities(settings: Settings) -> list[str]:
    found: list[str] = []
    for path in bundles(settings):
        try:
            found += _certificates(path)
        except (OSError, ValueError) as error:
            if settings.certificates:
                message = f"The certificates in {path} cannot be used: {error}"
                raise OrchError("usage", message, f"Correct `certificates` in {settings_path()}.") from error
    return sorted(set(found) - set(_public_roots())) if found else []


def _public_roots() -> list[str]:
    return _certificates(Path(certifi.where()))


def _certificates(path: Path) -> list[str]:
    """Only these are taken, so a private key in the same file goes nowhere. Windows exports a single one as DER."""
    content = path.read_bytes()
    bodies = _CERTIFICATE.findall(content.decode(errors="replace"))
    if not bodies:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=content)
        return [ssl.DER_cert_to_PEM_cert(content)]
    return [ssl.DER_cert_to_PEM_cert(base64.b64decode(body)) for body in bodies]
