import json

from queuety.jobs.payloads.masking import MASK

JOB = """
    import datetime, logging, types

    class Unprintable:
        def __str__(self):
            raise RuntimeError

    @app.job
    def logs():
        log, circle = logging.getLogger("shop"), []
        circle.append(circle)
        request = types.SimpleNamespace(method="GET", path="/reset", query="code=s3cret")
        log.info("plain", extra={"tenant": "a", "tokens": 5, "items": {"ids": (1, 2)}, "none": None})
        log.info("clash", extra=dict.fromkeys(["level", "job_id", "queue", "trace", "news", "pid"], "x"))
        log.info("odd", extra={"day": datetime.date(2027, 1, 2), "nan": float("nan"), "circle": circle,
                               "broken": Unprintable(), "keys": {(1, 2): b"x"}, "huge": 10**5000})
        log.info("secret", extra={"request": request, "api_key": "s3cret", "form": {"password": "s3cret"},
                                  "url": "https://u:s3cret@example.com/?token=s3cret", "pin": 1234})
"""


def test_a_line_has_the_extras_of_its_record(site):
    site.define(JOB)
    job_id = site.dispatch("logs")
    output = site.run("flush", log_format="json").stderr
    entries = [json.loads(line, parse_constant=int) for line in output.splitlines()]
    ours = {"logger": "shop", "level": "info", "job_id": job_id, "handler": "logs", "queue": "default"}
    known = {*ours, "time", "pid", "message", "attempt"}
    extras = {
        entry["message"]: {name: value for name, value in entry.items() if name not in known}
        for entry in entries
        if ours.items() <= entry.items()
    }
    assert extras == {
        "plain": {"tenant": "a", "tokens": 5, "items": {"ids": [1, 2]}, "none": None},
        "clash": {"news": "x"}
        | {f"extra_{name}": "x" for name in ("level", "job_id", "queue", "trace", "pid")},
        "odd": {
            "day": "2027-01-02",
            "nan": "nan",
            "circle": ["..."],
            "broken": "<Unprintable>",
            "keys": {"(1, 2)": "b'x'"},
            "huge": "<int>",
        },
        "secret": {
            "request": "GET /reset",
            "api_key": MASK,
            "pin": MASK,
            "form": {"password": MASK},
            "url": f"https://u:{MASK}@example.com/?token={MASK}",
        },
    }
    (completed,) = (entry for entry in entries if entry["message"].startswith("completed"))
    assert completed.keys() == known
