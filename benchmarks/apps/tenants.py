"""Our app, with a rate for each group and an encrypted job."""

from benchmarks.apps.ours import app, note
from benchmarks.apps.terms import GROUP_RATE
from queuety.middleware import RateLimited

__all__ = ["app"]

app.job(note, name="group_rated", middleware=[RateLimited(GROUP_RATE.max, GROUP_RATE.window, per="group")])
app.job(note, name="encrypted", encrypted=True)
