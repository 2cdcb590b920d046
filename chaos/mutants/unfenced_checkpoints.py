"""A checkpoint is saved, whoever holds the job's claim by then."""

from collections.abc import Mapping

from chaos.app import app
from queuety.db.session import Session
from queuety.features.steps import sql as checkpoints
from queuety.features.steps.sql import Key
from queuety.jobs.sql import claims

__all__ = ["app"]

_save = checkpoints.save


def _save_for_anyone(db: Session, values: Mapping[Key, checkpoints.Record]) -> checkpoints.Saved:
    tokens = claims.tokens(db, {key.job_id for key in values})
    forged = {key: key._replace(token=tokens.get(key.job_id, key.token)) for key in values}
    saved = _save(db, {forged[key]: text for key, text in values.items()})
    return saved._replace(keys={key for key in values if forged[key] in saved.keys})


checkpoints.save = _save_for_anyone
