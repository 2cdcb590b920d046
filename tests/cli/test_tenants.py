"""The commands on stored schedules and on limits, with no app."""

import pytest
from click.testing import CliRunner

from queuety import PayloadError, SettingsError, UsageError, checks
from queuety.cli import queuety
from tests.features.encryption.conftest import KEY, SECRET, everything_in
from tests.features.schedules.test_stored import publish


def test_a_schedule_is_set_listed_and_deleted_by_what_the_workers_have_published(cli, app, sql):
    app.job(lambda customer, api_key="": None, name="report", queue="reports")
    publish(app)
    payload = '--payload={"customer": 7, "api_key": "hunter2"}'
    assert "Its next run is at" in cli("schedule", "set", "r:7", "report", payload, "--every=5m")
    (shown,) = cli("schedule", "list", "--prefix=r:", "--format=json")
    assert (shown["queue"], shown["every"], shown["payload"]) == (
        "reports",
        300,
        {"customer": 7, "api_key": "••••••"},
    )
    for bad, cause in ("{}", "`customer` is missing"), ('{"customer": 1, "day": 1}', "`day` is unknown"):
        with pytest.raises(PayloadError, match=cause):
            cli("schedule", "set", "r:7", "report", f"--payload={bad}", "--every=1")
    cli("schedule", "run", "r:7")
    assert app.worker().flush("reports") == 1
    assert cli("schedule", "delete", "r:7") == "Deleted r:7.\n"
    assert cli("schedule", "list") == "There are no schedules.\n"


def test_a_tool_does_not_store_the_payload_of_an_encrypted_job_in_clear(cli, app, sql, monkeypatch):
    app.job(lambda card: None, name="charge", encrypted=True)
    publish(app)
    payload = f'--payload={{"card": "{SECRET}"}}'
    commands = ("dispatch", "charge", payload), ("schedule", "set", "a", "charge", payload, "--every=60")
    for command in commands:
        with pytest.raises(SettingsError, match="needs a key"):
            cli(*command)
    monkeypatch.setenv("QUEUETY_ENCRYPTION_KEYS", KEY)
    for command in commands:
        cli(*command)
    assert SECRET not in everything_in(sql)
    assert SECRET in cli("inspect", 1)
    monkeypatch.delenv("QUEUETY_ENCRYPTION_KEYS")
    assert "Payload      encrypted" in cli("inspect", 1)


def test_a_limit_is_set_listed_and_cleared(cli, app):
    app.dispatch_many("call", [{}] * 3, concurrency_group="api:7", concurrency_limit=2)
    assert cli("limit", "list").split()[7:] == ["api:7", "3", "0", "2", "-", "-", "-"]
    cli("limit", "set", "api:7", "--concurrency=0", "--rate=1,000/m", "--by=ada")
    assert "api:7 3 0 paused 0 1000/60s concurrency and rate, set by ada at 2" in " ".join(
        cli("limit", "list").split()
    )
    assert cli("limit", "clear", "api:7", "--only=rate") == "Cleared api:7's override of its rate.\n"
    assert cli("limit", "list", "--format=json")[0]["override"]["concurrency"] == 0
    assert [cli("limit", "clear", "api:7") for _ in range(2)][1] == "api:7 had no override.\n"


@pytest.mark.parametrize(
    "text",
    ["1000/60", " 1000 / 1m", "1,000 per minute", "1_000 in 60 Seconds", "1000/min", "1000 PER Minute"],
)
def test_a_rate_is_read_as_people_write_it(text):
    assert checks.parse_rate(text) == (1000, 60)


@pytest.mark.parametrize("text", ["1000", "fast", "1,5/s", "-1/s", "1/fortnight", "1/"])
def test_what_is_no_rate_is_refused(text):
    with pytest.raises(UsageError, match="is not a rate"):
        checks.parse_rate(text)


def test_a_capital_m_is_not_taken_for_minutes_where_it_could_be_months():
    for text in "6M", " 1.5 M", "1M15d", "1d6M", "6M ago":
        with pytest.raises(UsageError, match="M in --since could mean minutes or months"):
            checks.parse_moment("--since", text)
    with pytest.raises(UsageError, match="minutes or months"):
        checks.parse_rate("1000/M")
    assert [checks.parse_seconds("it", text) for text in ("1H30M", "6 Min", "6MS")] == [5400, 360, 0.006]


def test_a_run_of_a_job_that_no_worker_knows_says_so(cli, app, sql):
    app.job(lambda: None, name="report")
    publish(app)
    cli("schedule", "set", "a", "reprot", "--every=60")
    done = CliRunner().invoke(queuety, ["schedule", "run", "a"], env={"QUEUETY_DATABASE_URL": sql.url})
    assert "no worker knows the job reprot" in done.stderr
