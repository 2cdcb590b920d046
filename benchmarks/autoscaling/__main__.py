"""Prints the table of docs/reference/scaling.md, and draws its plot: python -m benchmarks.autoscaling"""

import argparse
from dataclasses import dataclass

from matplotlib.figure import Figure

from benchmarks.autoscaling import keda
from benchmarks.autoscaling.ours import THRIFTY, Operator
from benchmarks.autoscaling.traces import Trace, traces
from benchmarks.autoscaling.world import Score, Setup, World


@dataclass(frozen=True)
class Contest:
    trace: Trace
    ours: Score
    thrifty: Score
    default: Score
    tuned: dict[keda.Options, Score]

    @classmethod
    def hold(cls, trace, setup):
        def play(autoscaler):
            return World(trace, setup).play(autoscaler)

        tuned = {options: play(keda.Keda(options)) for options in keda.tunings(trace)}
        return cls(
            trace,
            play(Operator(setup)),
            play(Operator(setup, THRIFTY)),
            play(keda.Keda(keda.Options())),
            tuned,
        )

    def best_tuning(self):
        """With hindsight: the cheapest that waits no longer than ours, or else the one that waits least."""

        def rank(options):
            score = self.tuned[options]
            return max(round(score.p95_wait, 1), round(self.ours.p95_wait, 1)), score.pod_seconds

        return min(self.tuned, key=rank)


def print_table(contests):
    print("| Trace | Autoscaler | p95 wait, s | Pod-seconds | Jobs signalled |\n|---|---|--:|--:|--:|")
    for contest in contests:
        best = contest.best_tuning()
        for trace, name, score in (
            (contest.trace.name, "Queuety", contest.ours),
            ("", f"Queuety, idle grace {THRIFTY.idle_grace_seconds} s", contest.thrifty),
            ("", "KEDA model, defaults", contest.default),
            ("", f"KEDA model, tuned ({best})", contest.tuned[best]),
        ):
            figures = f"{score.p95_wait:,.1f} | {score.pod_seconds:,.0f} | {score.signalled:,}"
            print(f"| {trace} | {name} | {figures} |")


def plot(contests, path):
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for axes, contest in zip(figure.subplots(2, 3).flat, contests, strict=True):
        for label, scores, style in (
            ("KEDA model, each tuning", contest.tuned.values(), {"color": "0.65", "s": 14}),
            ("KEDA model, defaults", [contest.default], {"color": "tab:orange", "marker": "s", "s": 60}),
            ("Queuety, defaults", [contest.ours], {"color": "tab:blue", "marker": "*", "s": 170}),
            ("Queuety, short idle grace", [contest.thrifty], {"color": "tab:cyan", "marker": "*", "s": 110}),
        ):
            points = [(score.pod_seconds / 3600, score.p95_wait) for score in scores]
            axes.scatter(*zip(*points, strict=True), label=label, clip_on=False, **style)
        axes.set(title=contest.trace.name, xlabel="pod-hours", ylabel="p95 wait, s")
        axes.set_yscale("symlog", linthresh=1)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 3 * max(score.p95_wait for score in (*contest.tuned.values(), contest.default)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Simulated wait against cost: lower and further left is better")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--start-seconds", type=float, default=Setup.start_seconds)
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    setup = Setup(start_seconds=arguments.start_seconds)
    contests = [Contest.hold(trace, setup) for trace in traces(arguments.seed)]
    print_table(contests)
    if arguments.plot:
        plot(contests, arguments.plot)


if __name__ == "__main__":
    main()
