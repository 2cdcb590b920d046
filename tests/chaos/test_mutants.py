"""The checker can fail. Each fault here sets up the one race that the missing safeguard is there to win."""

from dataclasses import replace

import pytest

from chaos import checker, plan, trial
from chaos.bank import audit
from chaos.bank import trial as bank
from chaos.canvases import audit as canvas_audit
from chaos.canvases import trial as canvases
from chaos.checker.findings import Rule
from chaos.failovers import PairServer
from chaos.records import FaultKind

pytestmark = pytest.mark.stress


def verdict(mutant, fault, directory, recalls=()):
    (act,) = plan.draw(1, 100, 1, [fault])
    done = trial.conduct([replace(act, recalls=recalls)], directory, f"chaos.mutants.{mutant}:app")
    assert done.stuck is None
    return done.evidence, checker.check(done.evidence).violations


def test_a_build_with_fencing_off_is_caught(tmp_path):
    evidence, violations = verdict("unfenced", FaultKind.FREEZE_POOL, tmp_path)
    (straggler,) = {run.job for run in evidence.runs if run.handler == "straggler"}
    assert any(v.rule is Rule.FENCING and v.detail.startswith(f"job {straggler},") for v in violations)
    assert any(v.rule is Rule.RESULTS and v.detail.startswith(f"job {straggler} ") for v in violations)


def test_a_build_that_saves_the_checkpoint_of_a_lost_claim_is_caught(tmp_path):
    evidence, violations = verdict("unfenced_checkpoints", FaultKind.FREEZE_POOL, tmp_path)
    (straggler,) = {run.job for run in evidence.runs if run.handler == "straggler"}
    assert any(
        v.rule is Rule.CHECKPOINTS and v.detail.startswith(f"job {straggler} saved") for v in violations
    )


def test_a_build_without_the_group_lock_is_caught(tmp_path):
    _, violations = verdict("unlocked", FaultKind.DELAY_CLAIMS, tmp_path)
    assert any(v.rule is Rule.LIMITS and v.detail.startswith("contender reached 2 of 1") for v in violations)


def test_a_build_that_keeps_a_cancelled_job_in_its_prefetch_is_caught(tmp_path):
    """Where a prefetch ends is up to the workers, so the race is staged several times."""
    recalls = [plan.Recall(plan.Moment.CLAIMED, "answer")] * 8
    _, violations = verdict("unbroken", FaultKind.DELAY_CLAIMS, tmp_path, recalls)
    assert any(v.rule is Rule.CANCELS and "after cancel had returned" in v.detail for v in violations)


@pytest.mark.parametrize(
    ("mutant", "fault", "breach"),
    [
        ("unsealed", "cancel while held", "is cancelled, with the entries ['']"),
        ("unjoined", "kill at commits", "is completed, with the entries ['', '']"),
    ],
)
def test_a_build_whose_atomic_jobs_are_not_atomic_is_caught(tmp_path, mutant, fault, breach):
    done = bank.conduct(1, [fault] * 2, tmp_path, f"chaos.mutants.{mutant}:app")
    assert done.stuck is None
    assert any(breach in violation.detail for violation in audit.violations(done.books))


def test_a_build_that_undoes_the_first_step_first_is_caught(tmp_path):
    done = bank.conduct(1, ["kill workers"] * 6, tmp_path, "chaos.mutants.undone_forwards:app")
    assert any("undo reserve out of turn" in violation.detail for violation in audit.violations(done.books))


def test_a_build_that_ignores_overrides_is_caught(tmp_path):
    done = bank.conduct(1, ["kill workers"] * 8, tmp_path, "chaos.mutants.heedless:app")
    assert Rule.TENANTS in {violation.rule for violation in audit.violations(done.books)}


def test_a_build_that_sends_a_next_step_before_the_completion_is_caught(tmp_path):
    done = canvases.conduct(1, ["kill workers"] * 8, tmp_path, "chaos.mutants.hasty:app")
    assert any("jobs for its step" in each.detail for each in canvas_audit.violations(done.canvases))


@pytest.mark.timeout(240)  # the run waits in vain for the workflows that have failed
def test_a_build_that_reads_from_a_demoted_server_is_caught(tmp_path):
    """With hardly another job, whose refused write would replace the stale connection first."""
    acts = plan.draw(1, 3, 3, [FaultKind.SWITCH_AND_DETACH])
    done = trial.conduct(acts, tmp_path, "chaos.mutants.credulous:app", kind=PairServer)
    assert any(violation.rule is Rule.WORKFLOWS for violation in checker.check(done.evidence).violations)
