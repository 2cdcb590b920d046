"""Our app, with a rate for each group and an encrypted job."""

from benchmarks.apps.ours import app, note
from benchmarks.apps.terms import GROUP_RATE

__all__ = ["app"]

app.job(note, name="group_rated", middleware=[GROUP_RATE])
app.job(note, name="encrypted", encrypted=True)
