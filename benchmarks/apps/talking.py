"""Our app, with jobs that tell their caller something. The release cannot load these."""

from benchmarks.apps.ours import app, journal

__all__ = ["app"]


@app.job(store_result=True)
def echo(number: int) -> dict[str, object]:
    journal.note(number)
    return {"number": number, "state": "done"}
