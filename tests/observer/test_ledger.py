import ast

from feedbench.observer import ledger
from support.project import ROOT


def test_a_job_with_very_many_loops_has_a_bounded_number_of_activities_and_loses_no_step():
    book = ledger.Ledger(lambda: None)
    for number in range(500):
        exec(compile("book.gradient('torch')", f"cell{number}.py", "exec"))
    assert len(book.activities) == ledger.MOST_ACTIVITIES + 1
    assert sum(steps for steps, *_ in book.totals()) == 500


def test_the_observer_is_python_3_8_and_imports_nothing_of_feedbench_by_name():
    for path in (ROOT / "src/feedbench/observer").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 8))))
        assert not [each for each in nodes if isinstance(each, ast.ImportFrom) and "feedbench" in (each.module or "")]
