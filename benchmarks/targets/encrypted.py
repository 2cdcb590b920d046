"""The drain of encrypted no-ops with 1 KB, beside the same in clear."""

from cryptography.fernet import Fernet

from benchmarks.harness.figures import jobs_per_second
from benchmarks.harness.lab import Lab
from benchmarks.harness.report import Bound, Figure, Findings, of_figures
from benchmarks.harness.rounds import Spread, alternate
from benchmarks.harness.stage import TENANTS
from queuety import Queuety

_WORKERS = 2
_PADDING = "x" * 1000


def measure(lab: Lab) -> Findings:
    speeds = alternate(("noop", "encrypted"), lambda handler: _speed(lab, handler), lab.options.rounds)
    share = Spread.of([speeds["encrypted"].median / speeds["noop"].median])
    return of_figures(
        f"No-ops with 1 KB, {_WORKERS} workers",
        [
            Figure("Plain jobs a second", speeds["noop"], ",.0f"),
            Figure("Encrypted jobs a second", speeds["encrypted"], ",.0f"),
            Figure("Encrypted no-ops against the plain drain", share, ".0%", Bound.AT_LEAST, 0.8),
        ],
    )


def _speed(lab: Lab, handler: str) -> float:
    jobs, key = lab.scaled(30_000, quick=6_000), Fernet.generate_key().decode()
    with lab.site() as site:
        payloads = ({"number": number, "padding": _PADDING} for number in range(jobs))
        app = Queuety(database_url=site.url, encryption_keys=key)
        app.dispatch_many(handler, payloads, encrypted=handler == "encrypted")
        with site.pool(_WORKERS, app=TENANTS, QUEUETY_ENCRYPTION_KEYS=key) as pool:
            pool.await_jobs(jobs)
        return jobs_per_second(site.journal.entries(), _WORKERS)
