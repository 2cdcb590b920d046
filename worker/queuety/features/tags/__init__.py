"""Tags: labels to find jobs by. They are in the job's row, and in a table that is in their order."""

import json
from collections.abc import Iterable, Mapping

from queuety import checks
from queuety.db.session import binary
from queuety.errors import Unstorable, UsageError
from queuety.features.tags import sql
from queuety.jobs.feature import Draft, InsertStep
from queuety.jobs.sql.table import Columns
from queuety.models import NewJob

MAX_TAGS = 20


def checked(given: str | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise UsageError(
            f'tags must be a list of strings, such as ["report:7"], not a {type(given).__name__}'
        )
    found: dict[str, None] = {}
    for each in [given] if isinstance(given, str) else given:
        try:
            found[checks.tag(each)] = None
        except UsageError as error:
            raise Unstorable(str(error)) from None
        if len(found) > MAX_TAGS:
            raise Unstorable(f"a job may have at most {MAX_TAGS} tags; put the rest in its metadata")
    return tuple(found)


def read_options(draft: Draft) -> None:
    if "tags" in draft.options:
        draft.set(tags=checked(draft.options["tags"]))


class Insert(InsertStep):
    @staticmethod
    def applies(job: NewJob) -> bool:
        return bool(job.tags)

    def columns(self, job: NewJob) -> Columns:
        return {"tags": binary(json.dumps(job.tags))}

    def inserted(self, jobs: Mapping[int, NewJob]) -> None:
        sql.add(self.db, {job_id: job.tags for job_id, job in jobs.items()})
