"""From a message's priority to a job's. Celery's brokers disagree on which end is the urgent one."""

from bisect import bisect_right
from collections.abc import Sequence
from math import ceil
from typing import Any

from queuety.models import Priority

_REDIS_STEPS = (0, 3, 6, 9)
_RABBITMQ_MOST = 9
_FROM_THE_TOP = sorted(Priority, reverse=True)


class Priorities:
    def __init__(self, conf: Any, direction: str | None) -> None:
        """RabbitMQ has priorities only on a queue with a maximum. So by default that tells the direction."""
        queues = conf.task_queues or ()
        arguments = [getattr(queue, "queue_arguments", None) or {} for queue in queues]
        most = max(
            [conf.task_queue_max_priority or 0, *(each.get("x-max-priority", 0) for each in arguments)]
        )
        self._is_rabbitmq = direction == "rabbitmq" if direction else bool(most)
        self._most = most or _RABBITMQ_MOST
        self._steps = sorted(conf.broker_transport_options.get("priority_steps") or _REDIS_STEPS)

    def of(self, given: int | str | None) -> Priority:
        number = None if given is None else int(given)
        return as_on_rabbitmq(number, self._most) if self._is_rabbitmq else as_on_redis(number, self._steps)


def as_on_redis(number: int | None, steps: Sequence[int]) -> Priority:
    """0 is the highest, and a message with none goes before those of every later step."""
    step = max(bisect_right(steps, number or 0) - 1, 0)
    if len(steps) >= len(_FROM_THE_TOP):
        return _FROM_THE_TOP[step * len(_FROM_THE_TOP) // len(steps)]
    return _FROM_THE_TOP[step + 1 if step or number is None else 0]


def as_on_rabbitmq(number: int | None, most: int) -> Priority:
    """0 is the lowest, and the same as none."""
    return Priority(ceil(min(max(number or 0, 0), most) * Priority.URGENT / most))
