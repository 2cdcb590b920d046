from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from queuety.scaling.rule import Backlog, Running
from queuety.scaling.sql.workers import new_name
from queuety_operator.planning.objects import Pod
from queuety_operator.planning.retirement import Step, foreign_step, step
from tests.kubernetes_operator.builders import deployment, reading, slotted, worker

PODS = [Pod(name) for name in "abc"]


def test_the_pods_with_least_work_are_retired_and_none_goes_before_it_confirms():
    found = reading(worker("a", busy=3), worker("b"), worker("c", busy=1))
    assert step(1, deployment(3), PODS, found) == Step(3, {"b", "c"}, waiting="2 retiring pods are idle")


def test_a_pod_whose_few_jobs_use_all_its_cpu_is_retired_last():
    found = reading(slotted("a", 1, short_of="cpu"), slotted("b", 5), slotted("c", 9))
    assert step(2, deployment(3), PODS, found).retiring == {"b"}


def test_with_one_slot_a_worker_only_the_number_of_jobs_counts():
    found = reading(worker("a", busy=1, short_of_memory=1), worker("b", busy=2), worker("c", busy=3))
    assert step(2, deployment(3), PODS, found).retiring == {"a"}


def test_each_pod_goes_as_soon_as_it_confirms():
    found = reading(worker("a", busy=3), worker("b", retired=True), worker("c", busy=1, retiring=True))
    assert step(1, deployment(3), PODS, found) == Step(2, {"b", "c"}, {"b"}, "1 retiring pod is idle")


def test_a_pod_that_falls_idle_takes_the_place_of_a_busy_one():
    found = reading(worker("a", busy=1, retiring=True), worker("b", busy=1), worker("c"))
    assert step(2, deployment(3), PODS, found).retiring == {"c"}


def test_returning_demand_takes_retiring_pods_back_before_it_adds_any():
    found = reading(worker("a"), worker("b", retired=True), worker("c", busy=1, retiring=True))
    assert step(2, deployment(3), PODS, found).retiring == {"b"}
    assert step(3, deployment(3), PODS, found) == Step(3)
    assert step(5, deployment(3), PODS, found) == Step(5)


def test_a_pod_that_is_about_to_be_deleted_is_not_taken_back():
    pods = [Pod("a"), Pod("b", deletion_cost="-1")]
    assert step(2, deployment(1), pods, reading(worker("a"), worker("b", retired=True))) == Step(
        2, {"b"}, {"b"}
    )


def test_nothing_goes_while_a_busy_pod_is_not_ready():
    found = reading(worker("a", retired=True), worker("b", retired=True), worker("c", busy=1))
    assert step(1, deployment(3), [*PODS[:2], Pod("c", ready=False)], found).replicas == 3


def test_a_pod_with_no_worker_goes_only_if_it_cannot_have_a_job():
    def replicas(pod):
        return step(0, deployment(1), [pod], reading()).replicas

    assert replicas(Pod("crashing", ready=False)) == 0
    assert replicas(Pod("starting", ready=False, starting=True)) == 1
    assert replicas(Pod("silent since an outage")) == 1


def test_a_pod_that_is_not_ready_because_it_cannot_save_its_job_stays():
    unsaved = Running("default", "job", worker=new_name("a"), abandoned=True)
    found = replace(reading(), backlog=Backlog(("default",), (), (unsaved,)))
    pods = [Pod("a", ready=False), Pod("a", ready=False, trouble="CrashLoopBackOff"), Pod("b", ready=False)]
    assert [step(0, deployment(1), [pod], found).replicas for pod in pods] == [1, 0, 0]


def test_replicas_that_a_quota_kept_from_existing_go_at_once():
    assert step(3, deployment(9, pods=3, updated=3), PODS, reading(*map(worker, "abc"))) == Step(3)


def test_a_rollout_holds_up_a_scale_in_unless_every_pod_is_to_go():
    rolling, idle = deployment(2, pods=3, updated=1), [worker(name, retired=True) for name in "abc"]
    assert step(1, rolling, PODS, reading(*idle)) == Step(2, waiting="the rollout has finished")
    assert step(0, rolling, PODS, reading(*idle[:2], worker("c", busy=1))).replicas == 2
    assert step(0, rolling, PODS, reading(*idle)).replicas == 0


def test_a_foreign_deployment_shrinks_only_while_no_job_runs():
    busy = reading(worker("a", busy=1))
    assert foreign_step(1, deployment(3), busy) == Step(3, waiting="no job runs")
    assert foreign_step(5, deployment(3), busy) == Step(5)
    assert foreign_step(1, deployment(3), reading()) == Step(1)


STATES = [{"busy": 2}, {"busy": 1, "retiring": True}, {}, {"retiring": True}, {"retired": True}, None]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from(STATES)), max_size=6), st.integers(0, 6), st.randoms()
)
def test_whichever_pods_kubernetes_then_deletes_have_no_job_and_can_claim_none(states, desired, chance):
    pods = [Pod(str(number), ready) for number, (ready, _) in enumerate(states)]
    workers = {str(n): worker(str(n), **state) for n, (_, state) in enumerate(states) if state is not None}
    gone = [replace(pod, name=f"old {pod.name}", terminating=True) for pod in pods]

    planned = step(desired, deployment(len(pods)), pods + gone, reading(*workers.values()))

    order = sorted(pods, key=lambda pod: (pod.ready, pod.name not in planned.leaving, chance.random()))
    for pod in order[: max(len(pods) - planned.replicas, 0)]:
        assert workers[pod.name].retired if pod.name in workers else not pod.ready
        assert pod.name in planned.retiring
    assert desired <= planned.replicas <= max(desired, len(pods))
