import pytest

from chaos.checker import check
from chaos.checker.findings import Rule
from chaos.records import Evidence


@pytest.mark.parametrize(("summed", "broken"), [(9, [Rule.SUMS]), (10, []), (11, [Rule.SUMS])])
def test_no_attempt_is_missed_or_counted_twice(summed, broken):
    report = check(Evidence(sums={"completed attempts": (summed, 10)}))
    assert [violation.rule for violation in report.violations] == broken
