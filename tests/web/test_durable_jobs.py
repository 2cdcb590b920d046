from queuety import current_job
from queuety.web import create_app
from tests.web.conftest import visitor, words


def test_the_page_of_a_durable_job_has_its_timeline_and_sends_its_signal(app, admin, flush):
    child, refund = app.job(lambda: 1, name="child"), app.job(lambda value: None, name="refund")

    @app.job(store_result=True)
    def order():
        job = current_job()
        job.once("<b>charge", list, undo=refund)
        job.wait_for("login")
        job.call("ship", child)
        return job.wait_for("approved", 3600)

    job_id, other = order.dispatch(), child.options(delay=60).dispatch()
    app.jobs.signal(job_id, "login", {"password": "hunter2"})
    flush()
    page = admin.read(url := f"/jobs/{job_id}")
    for shown in (
        "<b>charge once done",
        "refund would undo it",
        f"child #{other + 1}",
        "wait_for waiting",
        "times out in 59 min",
    ):
        assert shown in page
    assert "hunter2" not in page + admin.get(f"{url}/steps.json").text and "Run now" not in page
    assert f"Called by #{job_id}" in admin.read(f"/jobs/{other + 1}")
    waiting = admin.read("/jobs?status=waiting")
    assert f"#{job_id} " in waiting and f"#{other} " not in waiting and "1 waiting" in admin.read("/queues")

    viewer = visitor(create_app(app, authorize=lambda request: "viewer"))
    assert "Send a signal" not in viewer.read(url)
    assert viewer.send(f"{url}/signal", name="approved").status_code == 403
    refused = admin.send(f"{url}/signal", name="approved", data="{")
    assert refused.status_code == 400 and "The data is not JSON" in words(refused)
    assert "Sent approved" in admin.act(f"{url}/signal", name="approved", data=" [1]\r\n")
    assert "was not delivered" in admin.act(f"{url}/signal", name="approved", data="")
    flush()
    assert app.jobs.result(job_id, 0) == [1]
