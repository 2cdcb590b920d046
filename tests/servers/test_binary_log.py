import pytest

from queuety import DatabaseError


@pytest.fixture(scope="module")
def server(new_server):
    with new_server("--log-bin=binlog", "--server-id=1", "--sync-binlog=0") as server:
        yield server


def test_statement_logging_is_named_with_its_cure(app, sql, set_global):
    set_global(binlog_format="STATEMENT")
    job = app.job(lambda: None, name="a")
    for action in (job.dispatch, app.worker().run):
        with pytest.raises(DatabaseError, match=r"binlog_format=STATEMENT.*set binlog_format to ROW"):
            action()
    set_global(binlog_format="MIXED")
    job.dispatch()
    assert app.worker().flush() == 1
