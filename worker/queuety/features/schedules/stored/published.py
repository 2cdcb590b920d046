"""What workers have published of a job, for setting its schedule in a process that lacks its code."""

from collections.abc import Mapping

from msgspec.structs import replace

from queuety import checks
from queuety.db.database import Database
from queuety.errors import PayloadError
from queuety.jobs.options import DispatchOptions
from queuety.jobs.registry import Registry
from queuety.models import Handler, NewJob
from queuety.scaling.sql import catalogs
from queuety.wording import shortened


class Published:
    """It changes nothing for a job that this process defines, or that no worker has published."""

    def __init__(self, database: Database, registry: Registry, job: object) -> None:
        self.handler: Handler | None = None
        if isinstance(job, str) and not registry.find(name := checks.handler(job)):
            self.handler = database.run(lambda db: catalogs.handler(db, name))

    def options(self, given: DispatchOptions) -> DispatchOptions:
        return given | {"encrypted": True} if self.handler and self.handler.is_encrypted else given

    def routed(self, job: NewJob, given: DispatchOptions) -> NewJob:
        """So that it wakes the right pool."""
        return replace(job, queue=self.handler.queue) if self.handler and not given.get("queue") else job

    def require_fit(self, payload: Mapping[str, object]) -> None:
        """Only the names of its arguments can be checked."""
        if self.handler is None or (arguments := self.handler.arguments) is None:
            return
        misfit = f"the payload does not fit job {self.handler.name}"
        for name in sorted(payload.keys() - arguments.keys()):
            takes = ", ".join(arguments) or "nothing"
            raise PayloadError(f"{misfit}: `{shortened(name, 60)}` is unknown; it takes {takes}")
        for name in (name for name, is_required in arguments.items() if is_required and name not in payload):
            raise PayloadError(f"{misfit}: `{name}` is missing")
