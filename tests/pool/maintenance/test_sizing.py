import pytest

from queuety.pool.maintenance import sizing
from queuety.scaling.rule import Backlog, Lane, demand


@pytest.mark.parametrize(
    ("ready", "size", "lacks_memory", "sentence"),
    [
        (0, 2, False, "No job is ready, and --min-workers is 2."),
        (0, 4, False, "No job is ready, and the idle grace keeps 4 workers."),
        (3, 3, False, "0 running and 3 ready jobs need 3 workers here."),
        (9, 5, False, "0 running and 9 ready jobs need 9 workers here, but --max-workers is 5."),
        (
            9,
            5,
            True,
            "0 running and 9 ready jobs need 9 workers here, but there is no memory for more workers.",
        ),
    ],
)
def test_an_adaptive_pool_names_what_decides_its_size(ready, size, lacks_memory, sentence):
    need = demand(Backlog(("q",), (Lane("q", "job", ready),) if ready else ()), None, 1)
    bounds = {"least": 2, "most": 5}
    assert sizing.why_adaptive(need, wanted=ready, size=size, lacks_memory=lacks_memory, **bounds) == sentence


def test_jobs_in_a_paused_queue_are_not_called_absent():
    need = demand(Backlog(("q",), (Lane("q", "job", 3),), paused=frozenset("q")), None, 1)
    reason = sizing.why_adaptive(need, wanted=0, size=1, least=1, most=5, lacks_memory=False)
    assert reason == "No job can run, and --min-workers is 1."
