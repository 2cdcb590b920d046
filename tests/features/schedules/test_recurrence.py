from datetime import UTC, datetime, timedelta

import pytest

from queuety import UsageError
from queuety.features.schedules.recurrence import Recurrence


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def times(cron, start, count):
    recurrence, now = Recurrence.of(cron, None, "Europe/Paris"), utc(start)
    return [f"{(now := recurrence.next_after(now)):%d %H:%M}" for _ in range(count)]


def test_a_time_that_spring_skips_comes_as_the_gap_ends():
    assert times("30 2 * * *", "2027-03-27 00:00", 3) == ["27 01:30", "28 01:00", "29 00:30"]


def test_a_time_that_autumn_repeats_comes_once():
    assert times("30 2 * * *", "2027-10-30 00:00", 3) == ["30 00:30", "31 00:30", "01 01:30"]
    # Asked during the repeat, as by a worker that ticks late.
    assert times("30 2 * * *", "2027-10-31 01:10", 1) == ["01 01:30"]


def test_an_hourly_schedule_runs_in_every_real_hour():
    assert times("0 * * * *", "2027-10-30 23:30", 3) == ["31 00:00", "31 01:00", "31 02:00"]
    assert times("@hourly", "2027-03-27 23:30", 3) == ["28 00:00", "28 01:00", "28 02:00"]


def test_an_interval_does_not_drift_and_skips_what_was_missed():
    due, every = utc("2027-01-01 00:00"), Recurrence.of(None, timedelta(minutes=5), "UTC")
    assert every.next_after(due, due) == utc("2027-01-01 00:05")
    assert every.next_after(utc("2027-01-01 01:02:03"), due) == utc("2027-01-01 01:05")


@pytest.mark.parametrize(
    ("cron", "every", "zone", "message"),
    [
        (None, None, "UTC", "either cron= or every="),
        ("* * * * *", 5, "UTC", "either cron= or every="),
        ("61 * * * *", None, "UTC", "Bad minute"),
        ("0 0 30 2 *", None, "UTC", "not valid"),
        ("0 3 * * *", None, "Paris", "unknown timezone"),
        ("0 3 * * *", None, "../x", "unknown timezone"),
        (None, 0, "UTC", "at least"),
        ("0 3 * * * *", None, "UTC", "five fields"),
        (None, 86400, "Europe/Paris", "no use for a timezone"),
    ],
)
def test_nonsense_is_refused(cron, every, zone, message):
    with pytest.raises(UsageError, match=message):
        Recurrence.of(cron, every, zone)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("0 9 * * sat-sun", "0 9 * * 6,0"),
        ("0 9 * * Friday-Monday", "0 9 * * 5,6,0,1"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 22-2/2 30-1 nov-feb *", "0 22,0,2 30,31,1 11,12,1,2 *"),
        ("0 9 * January, sept tues, thurs", "0 9 * jan,sep tue,thu"),
        ("*/5 9-17 l * mon-fri", "*/5 9-17 l * mon-fri"),
    ],
)
def test_cron_is_read_as_people_write_it(typed, read):
    assert Recurrence.of(typed, None, "UTC").cron == read
