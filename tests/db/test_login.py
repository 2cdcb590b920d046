"""A password that is a function."""

import threading
import traceback

import pytest

from queuety import DatabaseUnavailable, Queuety, SettingsError
from queuety.db.timeouts import Timeouts
from support.waiting import eventually
from tests.harness.rotation import RotatingLogin


def test_a_pool_follows_the_password_and_outlasts_a_function_that_fails(site, sql):
    with RotatingLogin(sql, site.directory) as login:
        site.define(f"""
            import pathlib
            from queuety import Queuety

            app = Queuety(database_url={login.url!r}, database_password=pathlib.Path("token").read_text)
            app.job(lambda: None, name="nothing")
        """)
        pool = site.pool(1)
        login.file.unlink()
        login.disconnect()
        eventually(lambda: "FileNotFoundError was raised" in pool.log)
        login.rotate()
        job_id = site.dispatch("nothing")
        eventually(lambda: sql.state(job_id) == ("completed", 1))
        assert pool.stop() == 0
    assert login.SECRET not in pool.log


def test_each_new_connection_asks_and_no_other_does(make_app, sql):
    asked = []
    app = make_app(database_password=lambda: asked.append(1) or f"{sql.address.password}\n".encode())
    assert not asked
    app.jobs.get(app.dispatch("a"))
    assert len(asked) == 1
    app._database.close()
    app.dispatch("a")
    assert len(asked) == 2


def test_a_function_that_fails_is_named_without_its_text(make_app):
    secret = "hunter" + "2"

    def fails():
        raise KeyError(secret)

    for function, cause in ((fails, f"KeyError was raised in {__file__}"), (dict, "returned a dict")):
        with pytest.raises(DatabaseUnavailable, match="cannot get the password") as raised:
            make_app(database_password=function).dispatch("a")
        assert cause in str(raised.value)
        assert secret not in "".join(traceback.format_exception(raised.value))


def test_a_function_that_hangs_is_left_behind(make_app, sql):
    released = threading.Event()
    answers = iter([released.wait, lambda: sql.address.password])
    database = make_app(database_password=lambda: next(answers)())._database.with_timeouts(Timeouts(0.2))
    with pytest.raises(DatabaseUnavailable, match="has not returned"):
        database.connect()
    database.connect().close()
    released.set()


def test_what_is_no_password():
    async def awaits(): ...

    for wrong in (awaits, 1234):
        with pytest.raises(SettingsError, match="give text, or a plain function"):
            Queuety(database_password=wrong)


@pytest.mark.parametrize("setting", ["url", "password"])
def test_a_login_in_a_file_is_read_again_for_each_new_connection(setting, sql, tmp_path, monkeypatch):
    def save():
        url = login.url.replace("@", f":{login.file.read_text()}@")
        file.write_text("\ufeff" + (url if setting == "url" else login.file.read_text()) + "\r\n")

    monkeypatch.setenv(f"QUEUETY_DATABASE_{setting.upper()}_FILE", str(file := tmp_path / "secret"))
    with RotatingLogin(sql, tmp_path) as login:
        app = Queuety(**{} if setting == "url" else {"database_url": login.url})
        with pytest.raises(SettingsError, match="cannot read the file of the database's login"):
            app.dispatch("a")
        for _ in range(2):
            save()
            app.dispatch("a")
            login.rotate()
            login.disconnect()
    assert sql.count() == 2
