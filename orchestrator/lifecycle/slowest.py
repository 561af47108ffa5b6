"""Says in one line what has made an `up` slow."""

from collections.abc import Mapping

from orchestrator.lifecycle.run import Run

_NOTICEABLE_SECONDS = 1


def tell_slowest(run: Run, step_seconds: Mapping[str, float]) -> None:
    """Of the work that a cache could have saved, it names the piece that took longest."""
    receipt = run.receipt
    missed = [name for name, was_there in receipt.reused.items() if not was_there]
    costs = {f"`{name}`: {receipt.reasons[name]}": step_seconds[name] for name in missed if name in step_seconds}
    if built := [name for name in missed if name not in receipt.reasons]:
        installing = next(phase for phase in receipt.phases if phase.name == "install")
        costs[f"`{built[-1]}`: no earlier one had the same inputs"] = installing.seconds
    slowest = max(costs, key=costs.__getitem__, default=None)
    if slowest and costs[slowest] >= _NOTICEABLE_SECONDS:
        run.handle.emit("note", f"{costs[slowest]:.1f} s went on {slowest}.")
