"""pytest's JUnit file as it may be stored. The original holds what tests and jobs printed."""

from xml.etree import ElementTree

from feedbench.model.case_ids import masked
from feedbench.model.runs import Case, Run
from feedbench.report.text import plain
from feedbench.report.verdicts import failure_message
from feedbench.store.hiding import stored_id
from feedbench.store.secret_values import Secrets

_RESULTS = ("failure", "error", "skipped")
_SEE_LOG = "The job's log has the details."
_ANY_FILE = "test.py::"


def stored_junit(written: bytes, run: Run | None, secrets: Secrets) -> str | None:
    """Keeps each test's name, time and result. Its message is replaced with that of its cases in the stored `run`."""
    try:
        root = ElementTree.fromstring(written)
    except ElementTree.ParseError:  # pytest was killed as it wrote the file.
        return None
    for suite in root.iter("testsuite"):
        suite[:] = suite.findall("testcase")
        for test in suite:
            test.set("name", _stored_name(test, run, secrets))
            test[:] = [result for result in test if result.tag in _RESULTS]
            message = "\n".join(filter(None, map(_message, _cases_of(test, run)))) or _SEE_LOG
            for result in test:
                result.set("message", message.partition("\n")[0])
                result.text = message
    return '<?xml version="1.0" encoding="utf-8"?>' + ElementTree.tostring(root, encoding="unicode")


def _stored_name(test: ElementTree.Element, run: Run | None, secrets: Secrets) -> str:
    """Only pytest's process knew the jobs' arguments, so a name is masked where the run has it masked, or is absent."""
    name = test.get("name", "")
    ids = [each for case in run.cases for each in (case.id, case.test)] if run else []
    if masked(name) in ids:  # A failure that belongs to no test is named for its case.
        return masked(name)
    hidden = masked(_ANY_FILE + name).removeprefix(_ANY_FILE)
    if not run or any(each.endswith(f"::{hidden}") for each in ids):
        return hidden
    return stored_id(_ANY_FILE + name, secrets).removeprefix(_ANY_FILE)


def _cases_of(test: ElementTree.Element, run: Run | None) -> list[Case]:
    """JUnit names `folder/file.py::test` as the class `folder.file`, relative to pytest's root and not the project."""
    name, owner = test.get("name", ""), test.get("classname", "")
    cases = []
    for case in run.cases if run else ():
        path, bracket, parameters = case.test.partition("[")
        dotted = path.replace(".py::", ".").replace("::", ".").replace("/", ".").replace(":", ".")
        if f".{dotted}{bracket}{parameters}".endswith(f".{owner}.{name}"):
            cases.append(case)
    return cases


def _message(case: Case) -> str:
    return failure_message(case) or plain(case.reason or "")
