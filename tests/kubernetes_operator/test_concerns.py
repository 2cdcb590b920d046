from queuety.admin.health import Cause, Concern
from queuety_operator.controller.concerns import Scope, count


def test_a_concern_goes_to_the_pool_of_its_queue_or_handler_and_any_other_to_the_first():
    pools = {name: Scope(frozenset([name]), frozenset([f"{name}_job"])) for name in ("mail", "video")}
    found = [
        Concern(Cause.FAILING, "", query={"handler": "Video_Job"}),
        Concern(Cause.NOT_STARTING, "", queues=("Video",)),
        Concern(Cause.STRANDED, "", query={"queue": "video"}),
        *(Concern(Cause.UNKNOWN_HANDLER, "", query={"handler": name}) for name in ("typo", "another")),
    ]
    assert +count(found, pools) == {
        ("video", "failing", "Video_Job"): 1,
        ("video", "not_starting", ""): 1,
        ("video", "stranded", ""): 1,
        ("mail", "unknown_handler", ""): 2,
    }
