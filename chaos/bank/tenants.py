"""The jobs of the bank's tenants. Each writes a row in its transaction, so only the run that counts does."""

import time

from sqlalchemy import text

from chaos import terms as pools
from chaos.bank import terms
from chaos.bank.orders import app
from queuety import current_job
from queuety.middleware import RateLimited

__all__ = ["app"]


@app.job(
    atomic=True,
    encrypted=True,
    store_result=True,
    max_attempts=pools.MANY_ATTEMPTS,
    concurrency_group=lambda tenant: f"tenant {tenant}",
    concurrency_limit=terms.CONCURRENCY,
    middleware=[RateLimited(terms.STARTS, terms.RATE_SECONDS, per="group")],
)
def statement(tenant: int, sent: float, secret: str) -> str:
    started = time.time()
    time.sleep(0.03)
    insert = text("INSERT INTO bank_statements VALUES (NULL, :tenant, :sent, :started, :ended, :is_intact)")
    times = {"sent": sent, "started": started, "ended": time.time()}
    current_job().connection.execute(insert, {"tenant": tenant, "is_intact": secret == terms.SECRET, **times})
    return secret


@app.job(encrypted=True, max_attempts=pools.MANY_ATTEMPTS)
def report(version: int, secret: str) -> None:
    job = current_job()
    insert = text("INSERT INTO bank_reports VALUES (NULL, :job, :version, :is_intact)").bindparams(
        job=job.id, version=version, is_intact=job.once("look up", lambda: secret) == terms.SECRET
    )
    job.once("write", lambda: job.connection.execute(insert).rowcount, atomic=True)
