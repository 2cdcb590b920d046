import pytest

from queuety.jobs.relay import Relay


@pytest.mark.parametrize("fate", ["completed", "cancelled"])
def test_a_parent_that_ends_before_its_child_commits_is_followed_with_no_sweep(
    app, database, note, flush, caller, fate
):
    parent, connection = note.dispatch(), caller()
    child = note.options(after=parent, connection=connection).dispatch()
    assert flush() if fate == "completed" else app.jobs.cancel(parent)
    connection.commit()
    Relay(database).step()
    found = app.jobs.get(child)
    assert (found.status, found.after) == (
        ("pending", None) if fate == "completed" else ("cancelled", parent)
    )


def test_a_child_that_a_transaction_holds_is_released_when_that_ends(app, sql, database, note, flush, caller):
    child, connection = note.options(after=note.dispatch()).dispatch(), caller()
    connection.cursor().execute("SELECT 1 FROM queuety_jobs WHERE id = %s FOR UPDATE", (child,))
    assert flush() == 1
    connection.rollback()
    Relay(database).step()
    assert (sql.job(child)["depends_on"], sql.rows("SELECT * FROM queuety_outbox")) == (None, [])
