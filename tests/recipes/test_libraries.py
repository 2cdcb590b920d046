"""The recipes for SQLAlchemy, Sentry and OpenTelemetry, on real workers."""

import json
import runpy
import subprocess
import sys
import textwrap
from contextlib import closing

from fastapi.testclient import TestClient

from support.waiting import eventually


def python(site, *args):
    subprocess.run([sys.executable, *args], cwd=site.directory, env=site.environment(app=None), check=True)


def test_a_job_commits_with_a_sqlalchemy_session(site, sql):
    script = """
        from with_sqlalchemy import *
        Base.metadata.create_all(engine)
        with Session(engine) as session:
            sign_up(session, "lost@example.com")
            session.rollback()
            sign_up(session, "ada@example.com")
            session.commit()
    """
    python(site, "-c", textwrap.dedent(script))
    assert site.run("flush", app="with_sqlalchemy:app").stdout == "Ran 1 job.\n"
    assert sql.rows("SELECT email, welcomed FROM customers") == [{"email": "ada@example.com", "welcomed": 1}]


def test_an_error_is_reported_and_a_job_joins_its_dispatchers_trace(site):
    site.define("""
        import sentry_sdk
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from observed import app, charge

        class Journal(sentry_sdk.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    note("reported", tags=event["tags"])

        sentry_sdk.init(transport=Journal(), default_integrations=False)
        trace.set_tracer_provider(provider := TracerProvider())
        exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda s: s.to_json(None) + "\\n")
        provider.add_span_processor(BatchSpanProcessor(exporter))

        def checkout():
            with trace.get_tracer("shop").start_as_current_span("checkout"):
                charge.dispatch(-1)
    """)
    python(site, "-c", "import site_jobs; site_jobs.checkout()")
    site.run("flush")

    assert [note["tags"] for note in site.notes("reported")] == [
        {"job.id": 1, "job.handler": "charge", "job.queue": "default", "job.attempt": 1}
    ]
    send, checkout, charge = map(json.loads, (site.directory / "spans").read_text().splitlines())
    assert send["parent_id"] == checkout["context"]["span_id"]
    assert (charge["parent_id"], charge["status"]["status_code"]) == (send["context"]["span_id"], "ERROR")


def test_fastapi_starts_an_export_shows_its_progress_and_cancels_it(site, sql, monkeypatch):
    monkeypatch.setenv("QUEUETY_DATABASE_URL", sql.url)
    example = runpy.run_path(str(site.directory / "with_fastapi.py"))
    site.start("work", app="with_fastapi:app")
    with TestClient(example["api"]) as client, closing(example["app"]._database):
        long, short = (
            f"/exports/{client.post(f'/exports?rows={rows}').json()['id']}" for rows in (100_000, 2)
        )
        assert eventually(lambda: client.get(long).json()["progress"])["total"] == 100_000
        assert client.delete(long).json() == {"cancelled": True}
        assert eventually(lambda: client.get(short).json()["result"]) == {"file": "report-2.csv", "rows": 2}
        assert (client.get(long).json()["status"], client.get("/exports/99").status_code) == (
            "cancelled",
            404,
        )
