"""A database with something on every page of the dashboard, and hostile text wherever an app can put some."""

from types import SimpleNamespace

from queuety import Bury, current_job
from queuety.middleware import RateLimited

SCRIPT = "<img src=x onerror=alert(1)>"
SECRET = "hunter2"


def stock(app):
    @app.job(name="charge", max_attempts=1, middleware=[RateLimited(100, 60)])
    def charge(order: int, note: str = "", card_token: str = ""):
        raise ConnectionError(f"order {order} was refused {SCRIPT}")

    @app.job(name="export", store_result=True)
    def export():
        current_job().report(done=40, total=100, message=SCRIPT)
        return {"file": SCRIPT, "download_token": SECRET}

    @app.job(name="resize", queue="images")
    def resize(n: int):
        if n == 1:
            raise Bury(SCRIPT)

    @app.step(name="look_up")
    def look_up(state):
        return {"note": SCRIPT, "api_key": SECRET}

    @app.step(name="pay_back", max_attempts=1)
    def pay_back(state):
        return {"refunded": state["amount"]}

    app.schedule(export, cron="0 3 1 1 *", name=f"yearly {SCRIPT}")
    refund = app.workflow(f"refund {SCRIPT}").then(look_up).wait_for_signal("approved").then(pay_back)
    photos = app.batch(f"photos {SCRIPT}")
    photos.add_many(resize, [{"n": n} for n in range(3)])
    photos.add(resize, {"n": 3}, delay=3600)
    labelled = charge.options(tags=[SCRIPT], metadata={"trace": SCRIPT, "cookie": SECRET})
    shop = SimpleNamespace(
        buried=[labelled.dispatch(order=n, note=SCRIPT, card_token=SECRET) for n in range(3)],
        completed=export.dispatch(),
        delayed=export.options(delay=3600).dispatch(),
        unserved=app.dispatch(SCRIPT, queue="nobody"),
        batch=photos.dispatch(),
        waiting_run=refund.dispatch({"amount": 5}),
        failed_run=refund.dispatch(),
        flush=lambda: app.worker().flush("default,images"),
    )
    app.workflows.signal(shop.failed_run, "approved")
    app.schedules.list()
    app.schedules.set(
        f"yours {SCRIPT}", charge, {"order": 1, "note": SCRIPT, "card_token": SECRET}, cron="@yearly"
    )
    app.limits.set(SCRIPT, concurrency=2, rate=(5, 60), by=SCRIPT)
    shop.flush()
    return shop
