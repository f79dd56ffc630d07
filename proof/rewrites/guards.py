"""Removes each guard of a patch in turn, and shows that a test then fails.

python proof/rewrites/guards.py [PART OF A FILE'S NAME...]

A guard refuses a fix, marks it as unsafe, or reports a difference. The tests first run once on a copy of the source
that records which guard refuses in which test. Guards in workers cannot record that, so they name their tests.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = (
    *(f"tests/diagnose/{folder}" for folder in ("patch", "planning", "source")),
    "--ignore=tests/diagnose/patch/test_patch_command.py",
)
OF_WORKERS = ("tests/worker/rewriting/test_data_checks.py",)
FILES = (
    *(f"diagnose/{folder}/*.py" for folder in ("patch", "rewrites", "source")),
    *("diagnose/planning/planner.py", "diagnose/planning/compile_options.py", "model/stages.py"),
    *("worker/jobs/rewriting.py", "worker/rewriting/comparison.py", "worker/rewriting/parallel_reading.py"),
)
REFUSALS = ("Unpatchable", "Unverified", "Refusal", "FeedbenchError")
PREDICATES = {
    **dict.fromkeys(("is_private", "means_the_same", "runs_at_most_once", "_is_harmless", "_fits"), True),
    **dict.fromkeys(("is_movable_map", "can_append", "cache_fills", "_explains_variation"), True),
    **dict.fromkeys(("is_setting", "_has_a_known_owner"), True),
    **dict.fromkeys(("is_passed_as", "_writes"), False),
    "has_attributes_read": False,
}
"""Functions that are guards as a whole, with the answer that allows a fix."""
SWITCH = """
def _guard(name, refuses=True):
    import os
    if refuses and "GUARD_LOG" in os.environ and "/worker/" not in __file__:
        with open(os.environ["GUARD_LOG"], "a") as log:
            print(name, os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0], file=log)
    return refuses and os.environ.get("GUARD_OFF") != name

def _deciding(name, allowing):
    return lambda function: lambda *given: allowing != _guard(name, bool(function(*given)) != allowing)
"""


class Switches(ast.NodeTransformer):
    """Makes each guard depend on `_guard`."""

    def __init__(self, file: str) -> None:
        self.file, self.guards, self._reports = file, list[str](), False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._reports = "difference" in node.name
        if node.name in PREDICATES:
            arguments = [*self._switch(node).args, ast.Constant(PREDICATES[node.name])]
            node.decorator_list.append(ast.Call(ast.Name("_deciding", ast.Load()), arguments, []))
        return self.generic_visit(node)

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        return node  # It passes a failure on, and the code cannot continue without it.

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        is_refusal = isinstance(node.exc, ast.Call) and ast.unparse(node.exc.func) in REFUSALS
        is_of_no_use = "applies=False" in ast.unparse(node)
        return ast.If(self._switch(node), [node], []) if is_refusal and not is_of_no_use else node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        def switched(value: ast.expr) -> ast.expr:
            if isinstance(value, ast.IfExp):
                return ast.IfExp(value.test, switched(value.body), switched(value.orelse))
            is_text = isinstance(value, ast.JoinedStr) or isinstance(getattr(value, "value", None), str)
            return ast.IfExp(self._switch(value), value, ast.Constant(None)) if is_text else value

        return ast.Return(switched(node.value)) if self._reports and node.value else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if ast.unparse(node.func) == "refuse_if":
            node.args[0] = self._switch(node, node.args[0])
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "assuming":
            return ast.IfExp(self._switch(node.args[0]), node, node.func.value)
        return node

    def _switch(self, node: ast.expr | ast.stmt, *condition: ast.expr) -> ast.Call:
        self.guards.append(f"{self.file}:{node.lineno}:{node.col_offset}")
        return ast.Call(ast.Name("_guard", ast.Load()), [ast.Constant(self.guards[-1]), *condition], [])


def with_switches(source: Path) -> list[str]:
    package, guards = Path(shutil.copytree(ROOT / "src/feedbench", source / "feedbench")), list[str]()
    for path in sorted(path for pattern in FILES for path in package.glob(pattern)):
        switches = Switches(path.relative_to(package).as_posix())
        tree = ast.fix_missing_locations(switches.visit(ast.parse(path.read_text())))
        path.write_text(SWITCH + ast.unparse(tree))
        guards += switches.guards
    return guards


def pytest(source: Path, arguments: list[str], **variables: str) -> int:
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(source), **variables}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False).returncode


def tests_by_guard(source: Path) -> dict[str, list[str]]:
    """Those without TensorFlow come first, since they are quicker."""
    log, tests = source / "guards.log", defaultdict[str, list[str]](list)
    for marks in ("not tensorflow", "tensorflow and not idle"):
        if pytest(source, [*TESTS, "-m", marks, "-n", "2", "-k", "not random_p"], GUARD_LOG=str(log)):
            sys.exit("The tests fail with all guards in place.")
    for guard, _, test in (line.partition(" ") for line in dict.fromkeys(log.read_text().splitlines())):
        tests[guard].append(test)
    return tests


def main(parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        guards = [guard for guard in with_switches(source) if any(part in guard for part in parts or [""])]
        refusing = tests_by_guard(source)

        def outcome(guard: str) -> str:
            if not (tests := OF_WORKERS if guard.startswith("worker/") else refusing.get(guard, [])):
                return "it refuses in no test"
            return "" if pytest(source, ["-x", *tests], GUARD_OFF=guard) == 1 else "no test fails without it"

        with ThreadPoolExecutor(2) as pool:
            faults = [
                f"{guard}: {fault}" for guard, fault in zip(guards, pool.map(outcome, guards), strict=True) if fault
            ]
    print(*faults, f"A test fails without {len(guards) - len(faults)} of {len(guards)} guards.", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(sys.argv[1:])
