import secrets

import pytest
import sentry_sdk

from queuety import Bury, Defer, JobCancelled, Retry, current_job
from queuety.contrib.sentry import instrument
from queuety.middleware import RateLimited


@pytest.fixture
def events(app):
    found = []

    class Journal(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            found.extend(filter(None, [envelope.get_event()]))

    sentry_sdk.init(transport=Journal(), default_integrations=False)
    instrument(app)
    instrument(app)
    yield found
    sentry_sdk.get_global_scope().set_client(None)


def test_each_failure_is_reported_once_with_its_job(app, flush, events):
    @app.job(max_attempts=2, backoff=[0])
    def charge():
        raise ValueError("declined")

    @app.job
    async def refund():
        raise Bury("no such order")

    charge.dispatch(), refund.dispatch()
    flush()
    reported = [
        (each["exception"]["values"][-1]["type"], each["transaction"], each["tags"]["job.attempt"])
        for each in events
    ]
    assert sorted(reported) == [
        ("Bury", "refund", 1),
        ("ValueError", "charge", 1),
        ("ValueError", "charge", 2),
    ]


def test_what_is_no_failure_is_not_reported(app, flush, events):
    @app.job(middleware=[RateLimited(4, 600)])
    def steer(how: str):
        if how == "sleep":
            current_job().sleep("a while", 600)
        elif how == "cancel":
            app.jobs.cancel(current_job().id)
            raise JobCancelled
        raise {"retry": Retry(600), "defer": Defer(600)}[how]

    ids = [steer.dispatch(how) for how in ("retry", "defer", "sleep", "cancel", "past the rate")]
    flush()
    assert [app.jobs.get(each).status for each in ids] == [*["pending"] * 3, "cancelled", "pending"]
    assert events == []


def test_no_masked_value_and_no_variable_of_an_encrypted_job_is_sent(make_app, events):
    instrument(app := make_app(encryption_keys="A" * 43 + "="))

    def log_in(user: str, password: str):
        header = f"Basic {password}"
        raise PermissionError(f"{header} is wrong")

    password, users = (
        f'key=é"\n{secrets.token_hex()}',
        {"plain": secrets.token_hex(), "sealed": secrets.token_hex()},
    )
    for name, user in users.items():
        app.job(log_in, name=name, encrypted=name == "sealed", max_attempts=1).dispatch(user, password)
    app.worker().flush()
    assert len(events) == 2
    assert [each in str(events) for each in (*users.values(), password[-64:])] == [True, False, False]
