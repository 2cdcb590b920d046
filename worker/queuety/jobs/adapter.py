"""How a pool serves an app of another library. The package of contrib/ that is named after it has one."""

from msgspec import Struct


class PoolDefaults(Struct, frozen=True):
    """What `work` does where its options do not say."""

    queues: tuple[str, ...] = ("default",)
    workers: int | None = None
    in_turn: bool = False
    # For how long a job that has a follow-up waits for a worker that knows it. None is for ever.
    patience_with_unknown: float | None = None


class Adapter:
    """This one is for an app of our own, and does nothing. The supervisor calls the `on_pool_` methods."""

    def pool_defaults(self) -> PoolDefaults:
        return PoolDefaults()

    def name_of(self, job: object) -> str | None:
        """If it is one of that library's."""
        return None

    def on_pool_start(self, queues: tuple[str, ...], workers: int, concurrency: int) -> None:
        """Before any process is forked. Jobs that it defines are served."""

    def on_pool_ready(self) -> None:
        """Once the database has answered."""

    def on_pool_drain(self) -> None:
        pass

    def on_pool_end(self) -> None:
        """After its last process has ended."""
