"""How a runtime refuses."""

from orchestrator.core.errors import OrchError


class Refusal(OrchError):
    def __init__(self, action: str, explanation: str) -> None:
        message = f"The engine could not {action}: {explanation}"
        super().__init__("engine-failed", message, "Run `orch doctor` to check the engine.")
        self.explanation = explanation


class Missing(Refusal):
    """The engine has no such object."""


class NameInUse(Refusal):
    """Another container or network has that name."""


class SubnetOverlap(Refusal):
    """Another network has some of those addresses."""


class PortInUse(Refusal):
    """Something else listens on a port that the container publishes."""

    def __init__(self, action: str, explanation: str, port: int) -> None:
        super().__init__(action, explanation)
        self.port = port


class RemovalInProgress(Refusal):
    """An earlier request is still removing the container."""


class MountRefused(Refusal):
    """A folder or a volume cannot be mounted."""


class ExecutableNotFound(Refusal):
    """The image lacks the program that the container starts with."""


class StorageUnreachable(OrchError):
    """An environment's volumes are where nothing can get at them for now."""


def disk_full(action: str, output: str) -> OrchError | None:
    if "no space left on device" not in output.lower():
        return None
    return OrchError(
        "disk-full",
        f"The engine could not {action}: it has no space left.",
        "Run `orch gc`, or free some space on the engine's disk (`docker system df` shows what uses it).",
        output=output,
    )
