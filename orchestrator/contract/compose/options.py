"""The Compose keys that go to the engine as they are, within what keeps an environment isolated."""

import ipaddress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from orchestrator.contract.compose import syntax
from orchestrator.contract.section import Section, short_forms
from orchestrator.contract.values import Bytes, Seconds, Text, each_matching, matching

# What Docker grants anyway. `cap_add` may give these back after `cap_drop: [ALL]`, and nothing more.
_DEFAULT_CAPABILITY = each_matching(
    "(?i)(CAP_)?(AUDIT_WRITE|CHOWN|DAC_OVERRIDE|FOWNER|FSETID|KILL|MKNOD|NET_BIND_SERVICE|NET_RAW|SETFCAP|SETGID|SETPCAP"
    "|SETUID|SYS_CHROOT)",
    ", which is more than a container gets by default and cannot be isolated",
)
_FREE_LABEL = each_matching(
    r"(?!(com\.docker\.compose|orch)(\.|$)).*", ", which would claim the container for orch or Compose"
)
_PLATFORM = matching("text", r"linux(/\w+){0,2}", "a Linux platform, such as `linux/amd64`")
_NO_NEW_PRIVILEGES = each_matching("no-new-privileges.*", "; orch honours no-new-privileges only")
_NETWORK_SETTING = each_matching(r"net\..*", "; orch honours net.* settings only")

Pairs = Annotated[dict[str, Text], short_forms(syntax.pairs, dict[str, Text] | list[str])]
Texts = Annotated[list[Text], short_forms(syntax.listed, Text | list[Text])]


def _addresses(hosts: dict[str, str]) -> dict[str, str]:
    if "host-gateway" in hosts.values():
        raise ValueError("has host-gateway, which leads to the host's own services and cannot be isolated")
    try:
        return {name: str(ipaddress.ip_address(address.strip("[]"))) for name, address in hosts.items()}
    except ValueError as error:
        raise ValueError(f"must give each name an IP address: {error}") from None


def _limits(limits: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(limit, dict) and len(limit) != 2 for limit in limits.values()):
        raise ValueError("must give each limit one number, or both `soft` and `hard`")
    return limits


class Logging(Section):
    driver: Literal["json-file", "local"] = Field(
        default="json-file", description="A driver whose logs orch can read back."
    )
    options: dict[str, Text] = Field(default={}, description="The driver's options, such as `max-size`.")


class Options(Section):
    """Those that suit any container, the database's too."""

    mem_limit: Bytes | None = Field(default=None, description="The memory limit, such as `512m`.")
    cpus: float | None = Field(default=None, gt=0, description="The CPU limit, in cores.")
    shm_size: Bytes | None = Field(default=None, description="The size of `/dev/shm`.")
    # Not in any hash: the IDs of the images stand for it.
    platform: Annotated[Text, _PLATFORM] | None = Field(
        default=None, exclude=True, description="The image's platform, such as `linux/amd64`. Default: the engine's."
    )
    hostname: Text | None = Field(default=None, description="The name that the container calls itself.")
    labels: Annotated[Pairs, _FREE_LABEL] = Field(default={}, description="Labels, other than orch's or Compose's.")
    stop_grace_period: Seconds | None = Field(default=None, description="The time it has to stop before it is killed.")
    tmpfs: Texts = Field(default=[], description="Folders in memory, as `/path` or `/path:size=64m`.")
    cap_drop: list[Text] = Field(default=[], description="Capabilities to take away.")
    cap_add: Annotated[list[Text], _DEFAULT_CAPABILITY] = Field(
        default=[], description="Capabilities to give back, out of Docker's default ones."
    )
    security_opt: Annotated[list[Text], _NO_NEW_PRIVILEGES] = Field(default=[], description="`no-new-privileges` only.")
    sysctls: Annotated[Pairs, _NETWORK_SETTING] = Field(default={}, description="`net.*` kernel settings.")
    ulimits: Annotated[dict[str, int | dict[Literal["soft", "hard"], int]], AfterValidator(_limits)] = Field(
        default={}, description="Limits such as `nofile`."
    )
    pids_limit: int | None = Field(default=None, description="The most processes it may have.")
    mem_reservation: Bytes | None = Field(default=None, description="A soft memory limit.")
    dns: Texts = Field(default=[], description="Name servers for outside names.")
    extra_hosts: Annotated[
        dict[str, Text],
        short_forms(syntax.hosts, dict[str, Text] | list[str]),
        AfterValidator(_addresses),
    ] = Field(default={}, description="Entries for `/etc/hosts`, other than `host-gateway`.")
    logging: Logging | None = Field(default=None, description="How the engine keeps its output.")


class ServiceOptions(Options):
    init: bool | None = Field(default=None, description="`false` makes the command PID 1, as s6 images need.")
    stop_signal: Text | None = Field(default=None, description="The signal that stops it.")
    tty: bool = Field(default=False, description="Give it a terminal.")
    stdin_open: bool = Field(default=False, description="Keep its input open.")
    read_only: bool = Field(default=False, description="Make the image's files read-only.")
