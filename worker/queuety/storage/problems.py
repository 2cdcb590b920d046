"""The errors that need a person, as each pool publishes them in its row."""

from collections.abc import Sequence

from queuety.errors import SchemaError
from queuety.storage.session import PRECISELY_NOW, Session


def publish(db: Session, worker: str, problems: Sequence[str]) -> None:
    db.execute(
        f"UPDATE {db.tables.workers} SET problems = %s WHERE name = %s", ("\n".join(problems) or None, worker)
    )


def published(db: Session) -> dict[str, list[str]]:
    """Each with the living workers that have it."""
    try:
        rows = db.rows(
            f"SELECT name, problems FROM {db.tables.workers}"
            f" WHERE problems IS NOT NULL AND lease_until > {PRECISELY_NOW} ORDER BY name"
        )
    except SchemaError:  # tables of version 1
        return {}
    found: dict[str, list[str]] = {}
    for worker, problems in rows:
        for problem in problems.split("\n"):
            found.setdefault(problem, []).append(worker)
    return found
