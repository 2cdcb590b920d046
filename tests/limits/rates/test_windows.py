from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from queuety.limits.rates import sql as rates
from queuety.limits.rates.sql import Demand, Start
from tests.jobs.test_claims import rows_read

steps = st.one_of(
    st.tuples(st.just("take"), st.integers(1, 12)),
    st.tuples(st.just("expire"), st.integers(1, 5)),
    st.tuples(st.just("give back"), st.integers(0, 9)),
    st.tuples(st.sampled_from(["purge", "unnumbered"]), st.just(0)),
)


@settings(
    derandomize=True, deadline=None, database=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
@given(most=st.integers(1, 10), story=st.lists(steps, max_size=14))
def test_the_room_is_what_counting_every_row_would_give(sql, database, most, story):
    sql.rows("DELETE FROM queuety_rate_starts")
    live, tokens = [], iter(range(1, 1000))
    for step, number in story:
        if step == "take":
            (window,) = database.run(lambda db, n=number: rates.windows(db, [Demand("g", most, n)]))
            room = min(most - window.counted, number)
            assert room == min(most - len(live), number)
            starts = [Start("g", next(tokens), window.last + n + 1, 600) for n in range(room)]
            database.run(lambda db, starts=starts: rates.count(db, starts))
            live += [start.token for start in starts]
        elif step == "expire":
            for token in live[:number]:
                sql.rows(
                    "UPDATE queuety_rate_starts SET expires_at = '2020-01-01' WHERE claim_token = %s", token
                )
            del live[:number]
        elif step == "give back" and (returned := [token for token in live[number::2] if token < 1000]):
            database.run(
                lambda db, returned=returned: rates.give_back(db, [("g", token) for token in returned])
            )
            live = [token for token in live if token not in returned]
        elif step == "purge":
            sql.rows("DELETE FROM queuety_rate_starts WHERE expires_at < UTC_TIMESTAMP()")
        elif step == "unnumbered" and len(live) < most:
            live.append(1000 + next(tokens))
            sql.insert("rate_starts", gate="g", claim_token=live[-1], expires_at="2100-01-01")


@pytest.mark.parametrize("most", [5000, 5003, 10**6])
def test_a_check_reads_no_more_for_a_large_window(database, most):
    with closing(database.connect()) as db:
        rates.count(db, [Start("g", n, n, 3600) for n in range(1, 5001)])
        before = rows_read(db)
        assert rates.windows(db, [Demand("g", most, 10)])[0].counted == 5000
        assert rows_read(db) - before < 20
