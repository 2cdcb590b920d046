"""A run and its verdict, as text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from chaos.bank.trial import Trial
from chaos.canvases import trial as canvases
from chaos.checker import Report
from chaos.checker.findings import Violation
from chaos.records import CHECKPOINT, BatchRow, Dispatch, Evidence, Fate, StepKind

_MOST_VIOLATIONS = 20
_ANSWERS = {True: "True", False: "False", None: "an error"}


def render(evidence: Evidence, report: Report) -> str:
    rows = {
        "Dispatches": _counts(Counter(dispatch.fate for dispatch in evidence.dispatches)),
        "Jobs": _counts(Counter(job.status for job in evidence.jobs)),
        "Workflows": _counts(Counter(workflow.status for workflow in evidence.workflows)),
        "Runs": _counts(Counter(run.handler for run in evidence.runs)),
        "Faults": _counts(Counter(fault.kind for fault in evidence.faults)),
        "Repeated runs": _counts(report.repeats),
        "Spent attempts": _counts(report.spent),
        "Crashes": _counts(report.crashes),
        "Results": _counts(Counter(_size(job.result) for job in evidence.jobs if job.result)),
        "Cancel calls": _counts(Counter(_ANSWERS[call.answer] for call in evidence.cancels)),
        "Cancelled": _counts(report.cancelled),
        "Ordered jobs": _counts(_endings(evidence, [each for each in evidence.dispatches if each.order_key])),
        "Debounced": _counts(_endings(evidence, [each for each in evidence.dispatches if each.debounce_key])),
        "Expiring jobs": _counts(_endings(evidence, [each for each in evidence.dispatches if each.expires])),
        "Batches": _counts(Counter(_outcome(batch) for batch in evidence.batches)),
        "Callbacks": _counts(Counter(callback.handler for callback in evidence.callbacks)),
        "Batch calls": _counts(Counter(call.action for call in evidence.batch_calls)),
        "Retried members": _counts(Counter(job.status for job in evidence.jobs if job.retried_at)),
        "Checkpoints": _counts(_saves(evidence, once=False)),
        "Once steps": _counts(_saves(evidence, once=True)),
        "Limits reached": ", ".join(f"{peak.name} {peak.reached} of {peak.limit}" for peak in report.peaks),
    }
    return _table(rows, report.violations)


def render_bank(trial: Trial, violations: Sequence[Violation]) -> str:
    books, held = trial.books, {True: "held", False: "refused or rolled back", None: "not answered"}
    rows = {
        "Jobs": _counts(Counter(job.status for job in books.jobs)),
        "Entries": _counts(Counter(entry.step or "atomic job" for entry in books.entries)),
        "Durable jobs": _counts(Counter(order.status for order in books.orders)),
        "Their acts": _counts(Counter(act.name.split()[0] for order in books.orders for act in order.acts)),
        "Signals": _counts(Counter(held[s.is_delivered] for order in books.orders for s in order.signals)),
        "Overrides": _counts(Counter(held[c.holds] for each in books.tenants for c in each.overrides)),
        "Schedule edits": _counts(Counter(held[c.holds] for each in books.tenants for c in each.versions)),
        "Encrypted jobs": f"{sum(len(each.statements) for each in books.tenants):,} under limits,"
        f" {sum(len(each.reports) for each in books.tenants):,} from schedules",
        "Faults": _counts(trial.faults),
        "Cancel calls": _counts(Counter(held[cancel.holds] for cancel in books.cancels)),
        "Sums read": f"{len(books.sums):,}",
    }
    return _table(rows, violations)


def render_canvases(trial: canvases.Trial, violations: Sequence[Violation]) -> str:
    def ending(result: object) -> object:
        return "a result" if isinstance(result, int) else result

    rows = {
        "Canvases": _counts(Counter(f"{each.kind} with {ending(each.result)}" for each in trial.canvases)),
        "Tasks started": f"{sum(each.starts.total() for each in trial.canvases):,}",
        "Faults": _counts(trial.faults),
    }
    return _table(rows, violations)


def _table(rows: dict[str, str], violations: Sequence[Violation]) -> str:
    rows["Violations"] = _counts(Counter(violation.rule for violation in violations))
    lines = [f"{title:16}{text}" for title, text in rows.items()]
    lines += (f"  {each.rule}: {each.detail}" for each in violations[:_MOST_VIOLATIONS])
    return "\n".join(lines)


def _endings(evidence: Evidence, dispatches: Sequence[Dispatch]) -> Counter[str]:
    """What became of those that were committed."""
    ending = {job.key: "expired" if job.expired else job.status for job in evidence.jobs}
    keys = (key for each in dispatches if each.fate is Fate.COMMITTED for key in each.keys)
    return Counter(ending.get(key, "replaced") for key in keys)


def _outcome(batch: BatchRow) -> str:
    return "completed" if batch.counts.keys() == {"completed"} else "failed or cancelled"


def _saves(evidence: Evidence, *, once: bool) -> Counter[str]:
    """What became of the values that jobs offered."""
    written = {(write.job, write.name, write.value) for write in evidence.writes}
    return Counter(
        "saved" if (step.job, step.name, step.value) in written else "refused or cut short"
        for step in evidence.steps
        if step.kind is StepKind.OFFERED and (step.name != CHECKPOINT) is once
    )


def _size(result: str) -> str:
    return f"{len(result) // 1000} KB" if len(result) >= 1000 else "a few bytes"


def _counts(counts: Mapping[Any, int]) -> str:
    parts = ", ".join(f"{name} {count:,}" for name, count in Counter(counts).most_common())
    return f"{sum(counts.values()):,}: {parts}" if parts else "none"
