"""Prints the table of docs/reference/scaling.md, and draws its plot: python -m benchmarks.autoscaling"""

import argparse
from collections import defaultdict

from matplotlib.figure import Figure

from benchmarks.autoscaling.contest import Contest
from benchmarks.autoscaling.traces import traces
from benchmarks.autoscaling.world import Setup


def figures(score):
    return f"{score.p95_wait:,.1f} / {score.mean_wait:,.1f} | {score.pod_seconds:,.0f}"


def print_table(contests):
    print(
        "| Trace | Start, s | Queuety: wait | cost | KEDA defaults: wait | cost | KEDA tuned: wait | cost |"
    )
    print("|---" + "|--:" * 7 + "|")
    for contest in contests:
        scores = (contest.ours, contest.default, contest.tuned[contest.best_tuning()])
        print(
            f"| {contest.trace.name} | {contest.setup.start_seconds:g} | {' | '.join(map(figures, scores))} |"
        )
    signalled = sum(contest.default.signalled for contest in contests)
    print(f"\nWait: p95 / mean, in seconds. Cost: pod-seconds. KEDA's defaults signal {signalled:,} jobs.\n")


def print_verdicts(contests):
    misses = defaultdict(list)
    for contest in contests:
        where = f"{contest.trace.name}, start {contest.setup.start_seconds:g} s"
        for target, scores in contest.targets().items():
            misses[target] += [f"  {where}: {contest.ours} beside {score}" for score in scores]
    for target, lines in misses.items():
        print(f"{target}: {'MISSED' if lines else 'holds'}", *lines, sep="\n")


def plot(contests, path):
    rows = -(-len(contests) // 4)
    figure = Figure(figsize=(12, 2.6 * rows + 0.6), layout="constrained")
    for place, contest in enumerate(contests, 1):
        axes = figure.add_subplot(rows, 4, place)
        for label, scores, style in (
            ("KEDA model, each tuning", contest.tuned.values(), {"color": "0.65", "s": 14}),
            ("KEDA model, defaults", [contest.default], {"color": "tab:orange", "marker": "s", "s": 60}),
            ("Queuety, defaults", [contest.ours], {"color": "tab:blue", "marker": "*", "s": 170}),
        ):
            points = [(score.pod_seconds / 3600, score.p95_wait) for score in scores]
            axes.scatter(*zip(*points, strict=True), label=label, clip_on=False, **style)
        axes.set(
            title=f"{contest.trace.name}\npods start in {contest.setup.start_seconds:g} s",
            xlabel="pod-hours",
            ylabel="p95 wait, s",
        )
        axes.set_yscale("symlog", linthresh=1)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 3 * max(score.p95_wait for score in (*contest.tuned.values(), contest.default)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Simulated wait against cost: lower and further left is better")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--start-seconds", type=float, nargs="+", default=[5, 90])
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    contests = [
        Contest.hold(trace, Setup(start_seconds=seconds))
        for trace in traces(arguments.seed)
        for seconds in arguments.start_seconds
    ]
    print_table(contests)
    print_verdicts(contests)
    if arguments.plot:
        plot(contests, arguments.plot)


if __name__ == "__main__":
    main()
