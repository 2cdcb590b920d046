"""The scores of every autoscaler on one trace, and the targets that Queuety's are held to."""

from dataclasses import dataclass

from benchmarks.autoscaling import keda
from benchmarks.autoscaling.ours import Operator
from benchmarks.autoscaling.traces import Trace
from benchmarks.autoscaling.world import Score, Setup, World

COST_TOLERANCE = 0.03
# A worker for each running job, and a pod until its last job ends, cost more here than KEDA's defaults.
MAY_COST_MORE = "long jobs"


@dataclass(frozen=True)
class Contest:
    trace: Trace
    setup: Setup
    ours: Score
    default: Score
    tuned: dict[keda.Options, Score]

    @classmethod
    def hold(cls, trace, setup):
        def play(autoscaler):
            return World(trace, setup).play(autoscaler)

        tuned = {options: play(keda.Keda(options)) for options in keda.tunings(trace)}
        return cls(trace, setup, play(Operator(setup)), play(keda.Keda(keda.Options())), tuned)

    def best_tuning(self):
        """With hindsight: the cheapest that waits no longer than ours, or else the one that waits least."""

        def rank(options):
            score = self.tuned[options]
            return max(round(score.p95_wait, 1), round(self.ours.p95_wait, 1)), score.pod_seconds

        return min(self.tuned, key=rank)

    def targets(self):
        """Each target, with the scores that make Queuety miss it."""
        ours, default = self.ours, self.default
        cheaper = (1 - COST_TOLERANCE) * ours.pod_seconds
        is_dearer = ours.pod_seconds >= default.pod_seconds and self.trace.name != MAY_COST_MORE
        return {
            f"No tuning is both quicker and over {COST_TOLERANCE:.0%} cheaper": [
                score
                for score in self.tuned.values()
                if score.p95_wait < ours.p95_wait and score.pod_seconds < cheaper
            ],
            "No job is signalled": [ours] if ours.signalled else [],
            "No longer a p95 wait than KEDA's defaults": [default]
            if ours.p95_wait > default.p95_wait
            else [],
            f"Cheaper than KEDA's defaults, except on {MAY_COST_MORE}": [default] if is_dearer else [],
        }
