"""Registering and removing webhooks."""

from collections.abc import Callable
from dataclasses import dataclass

from queuety.db.database import Database
from queuety.db.session import Session
from queuety.errors import NotFound
from queuety.features.webhooks import receiver, sql


@dataclass(frozen=True, slots=True)
class WebhookInfo:
    """It has neither the secret nor a login."""

    id: int
    event: str
    url: str
    signed: bool


class Webhooks:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database

    def add(self, event: str, url: str, secret: str | None) -> int:
        """Adding one again only sets its secret."""
        receiver.parse(url := url.strip())

        def register(db: Session) -> int:
            for known in sql.registered(db).values():
                if (known.event, known.url) == (event, url):
                    sql.set_secret(db, known.id, secret or known.secret)
                    return known.id
            return sql.add(db, event, url, secret)

        return self._database().transact(register)

    def list(self) -> list[WebhookInfo]:
        return [
            WebhookInfo(each.id, each.event, receiver.shown(each.url), bool(each.secret))
            for each in self._database().run(sql.registered).values()
        ]

    def remove(self, webhook_id: int) -> None:
        if not self._database().transact(lambda db: sql.remove(db, webhook_id)):
            raise NotFound(f"there is no webhook {webhook_id}; see `queuety webhook list`")
