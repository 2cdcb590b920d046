"""One sentence on why a local pool has as many worker processes as it has."""

from queuety import wording
from queuety.policy.scaling import Demand


def fixed(size: int, *, supervised: bool) -> str:
    if not supervised:
        return "It runs in the process that started it, so it has 1 worker."
    return f"The size is fixed at {wording.count(size, 'worker')}; --workers or --max-workers changes that."


def adaptive(need: Demand, *, wanted: int, size: int, least: int, most: int, lacks_memory: bool) -> str:
    """`wanted` is what the backlog asks of this pool, and `size` what the bounds and grace make of it."""
    work = _work(need, wanted)
    if lacks_memory:
        return f"{work}, but there is no memory for more workers."
    if wanted > most:
        return f"{work}, but --max-workers is {most}."
    if size > max(wanted, least):
        return f"{work}, and the idle grace keeps {wording.count(size, 'worker')}."
    if size > wanted:
        return f"{work}, and --min-workers is {least}."
    return f"{work}."


def _work(need: Demand, wanted: int) -> str:
    if need.running or need.runnable:
        ready = f"{need.runnable}{'+' if need.capped and need.runnable else ''}"
        return f"{need.running} running and {ready} ready jobs need {wording.count(wanted, 'worker')} here"
    return "No job can run" if need.paused or need.blocked or need.unknown else "No job is ready"
