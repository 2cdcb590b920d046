"""Following a canary's attempts, and those of the old pods beside it."""

from queuety.db.session import Session
from queuety.models import Catalog, fold
from queuety.scaling.sql import attempts, catalogs
from queuety.scaling.sql.attempts import Attempt
from queuety_operator.database.credentials import Login
from queuety_operator.planning.evidence import Evidence
from queuety_operator.planning.manifests import template_key
from queuety_operator.planning.spec import Pool

_MESSAGE_CHARACTERS = 200


class TrialReader:
    """It begins with the attempts before the canary's, which tell what handlers the canary has to prove."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.catalog: Catalog | None = None
        self.evidence = Evidence()
        self._place: int | None = None

    def read(self, db: Session, pool: Pool, login: Login) -> None:
        template = template_key(pool)
        self.catalog = self.catalog or catalogs.catalogs(db, template).get(template)
        if self._place is None:
            self._place = attempts.place_before(db, pool.spec.release.canary_seconds or 0, self.key)
        found, self._place = attempts.following(db, self._place, pool.spec.queues, self.key)
        self.evidence = self.evidence.after(
            self._fit_to_show(each, login) if each.error else each for each in found
        )

    def _fit_to_show(self, attempt: Attempt, login: Login) -> Attempt:
        handler = self.catalog and self.catalog.handlers.get(fold(attempt.handler))
        line = "" if not handler or handler.is_encrypted else login.masked(attempt.error.partition("\n")[0])
        return attempt._replace(error=line[:_MESSAGE_CHARACTERS])
