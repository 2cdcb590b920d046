import pytest

from queuety import Queuety, SettingsError
from queuety.settings import Settings, misspelt


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("WORKER_SLEEP", "0.25\n", 0.25),
        ("WORKER_MAX_JOBS", " 7 ", 7),
        ("WORKER_MAX_JOBS", "", 1000),
        ("RESOURCE_ADMISSION", "False", False),
        ("RESOURCE_ADMISSION", "0", False),
        ("RESOURCE_ADMISSION", "off", False),
        ("LOG_LEVEL", "DEBUG", "debug"),
        ("RETRY_BACKOFF", "Linear", "linear"),
        ("RETRY_BACKOFF", "1, 2.5", (1, 2.5)),
        ("RETRY_BACKOFF", "[5]", (5,)),
        ("RESOURCE_GROUP_COST_BUDGETS", '{"a": 3}', {"a": 3}),
        ("DATABASE_PASSWORD", " pass word \r\n", " pass word "),
    ],
)
def test_settings_are_read_as_people_write_them(name, text, value):
    assert getattr(Settings.load({f"QUEUETY_{name}": text}), name.lower()) == value


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("WORKER_SLEEP", "soon"),
        ("WORKER_SLEEP", "nan"),
        ("WORKER_MAX_JOBS", "-1"),
        ("WORKER_LEASE", "0"),
        ("MAX_EXECUTION_TIME", "inf"),
        ("RETRY_BACKOFF", "sometimes"),
        ("RETRY_BACKOFF", "[]"),
        ("TABLE_PREFIX", "a`b"),
        ("RESOURCE_QUEUE_COST_BUDGETS", "{a: 1}"),
        ("RESOURCE_QUEUE_COST_BUDGETS", '{"a": 0}'),
    ],
)
def test_a_wrong_setting_is_named(name, text):
    with pytest.raises(SettingsError, match=f"QUEUETY_{name}"):
        Settings.load({f"QUEUETY_{name}": text})


def test_a_keyword_beats_the_environment():
    assert Settings.load({"QUEUETY_WORKER_SLEEP": "5"}, {"worker_sleep": 2}).worker_sleep == 2


def test_an_unknown_keyword_gets_the_nearest_name():
    with pytest.raises(SettingsError, match="did you mean database_url"):
        Queuety(databse_url="x")


def test_misspelt_variables_are_found_and_service_links_are_not():
    names = ["QUEUETY_WORKER_SLEP", "QUEUETY_PORT", "QUEUETY_SERVICE_HOST", "QUEUETY_DB_PORT_3306_TCP_ADDR"]
    assert list(misspelt(dict.fromkeys(names, "1"))) == [("QUEUETY_WORKER_SLEP", "QUEUETY_WORKER_SLEEP")]


def test_no_repr_shows_the_password():
    assert "hunter2" not in repr(Settings.load({"QUEUETY_DATABASE_URL": "mysql://u:hunter2@h/d"}))
