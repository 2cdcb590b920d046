"""What a maintenance service is, and when it is due. The maintainer lists them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from queuety.backoff import rest_after
from queuety.db.session import Session

_PAGE_PAUSE_SECONDS = 0.1


class Service(ABC):
    """One chore, done in bounded steps."""

    interval: float
    due = 0.0

    @abstractmethod
    def step(self) -> bool | None:
        """Returns true when there is more to do at once."""

    def subjects(self, db: Session) -> Sequence[str]:
        """The rows that it looks after, each as a FROM clause. An idle pool skips it while there are none."""
        return ()

    def run(self) -> bool:
        began = time.monotonic()
        self.due = began + self.interval  # first, so that one that fails lets the others by
        more = bool(self.step())
        ended = time.monotonic()
        self.due = ended + (self.page_pause if more else self.pause)(ended - began)
        return more

    def pause(self, seconds_taken: float) -> float:
        """A step that has become slow, as behind an old snapshot, must leave the server to the jobs."""
        return max(self.interval - seconds_taken, rest_after(seconds_taken))

    def page_pause(self, seconds_taken: float) -> float:
        """Between two steps, when it has more to do."""
        return _PAGE_PAUSE_SECONDS
