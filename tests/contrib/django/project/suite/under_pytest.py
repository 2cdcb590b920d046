import pytest
from shop.models import Order

from queuety.contrib.django import app
from shop import jobs


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("name", "abcd")
def test_a_worker_has_this_tests_jobs_alone(name):
    jobs.place.dispatch(name)
    assert (len(app.jobs.list()), app.worker().flush(), Order.objects.get().name) == (1, 1, name)


@pytest.mark.django_db
def test_our_fixtures_work_inside_a_transaction(dispatched):
    Order.objects.create(name="one")
    jobs.place.dispatch("two")
    dispatched.assert_dispatched(jobs.place, name="two")
    assert Order.objects.count() == 1


def test_a_test_with_no_database_cannot_dispatch():
    with pytest.raises(RuntimeError, match="django_db"):
        jobs.place.dispatch("one")
