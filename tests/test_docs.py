"""The manual against the product: the README's example runs, and every other command passes its real parser."""

import importlib
import re
import shlex
import signal

import pytest

from feedbench import cli
from feedbench.model.metrics import METRICS
from support.project import ROOT, Project

PAGES = {path: path.read_text() for path in (ROOT / "README.md", ROOT / "reports/README.md", *ROOT.glob("docs/*.md"))}
README = PAGES[ROOT / "README.md"]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def reference_section(title):
    return PAGES[ROOT / "docs/reference.md"].partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def commands(program):
    lines = (line for text in PAGES.values() for block in blocks(text, "sh") for line in block.splitlines())
    found = (shlex.split(part, comments=True) for line in lines for part in line.partition(" #")[0].split("&&"))
    return [words[1:] for words in found if words[:1] == [program]]


@pytest.fixture(scope="module")
def pytest_options(tmp_path_factory):
    return set(re.findall(r"--[a-z-]+", Project(tmp_path_factory.mktemp("help") / "p").pytest("--help").stdout))


@pytest.mark.tensorflow
def test_the_readme_leads_from_nothing_to_a_caught_regression(project):
    for block in blocks(README, "python"):
        project.write(block.splitlines()[0].removeprefix("# "), block)
    (command,) = [words for words in commands("pytest") if words[:2] == ["test_input.py", "--benchmark-compare"]]
    command += ["--feedbench-processes=1", "--feedbench-budget=0s"]
    assert project.pytest(*command).returncode == 0

    pipelines = project.root / "pipelines.py"
    pipelines.write_text(pipelines.read_text().replace('.astype("float32")', ""))
    done = project.pytest(*command)
    assert done.returncode == 1
    assert blocks(README, "text")[-1].splitlines()[0] in done.output
    assert "wide-dtype" in done.output


@pytest.mark.parametrize("words", commands("feedbench"), ids=" ".join)
def test_each_feedbench_command_is_understood(words, pytest_options, monkeypatch):
    parsed = []
    monkeypatch.setattr(
        importlib.import_module(f"feedbench.cli.{words[0].replace('-', '_')}"),
        "run",
        lambda args: parsed.append(args) or 0,
    )
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert cli.main(words) == 0
    assert set(re.findall(r"--[a-z-]+", " ".join(getattr(parsed[0], "pytest_args", ())))) <= pytest_options


def test_the_options_on_any_page_exist_and_all_are_in_the_reference(pytest_options):
    named = {option for text in PAGES.values() for option in re.findall(r"--(?:feedbench|benchmark)-[a-z-]+", text)}
    assert named <= pytest_options
    reference = reference_section("Options")
    assert [option for option in pytest_options if option.startswith("--feedbench") and option not in reference] == []
    assert [name for name in cli._COMMANDS if f"`feedbench {name}" not in reference] == []


def test_every_reading_is_explained():
    explained = PAGES[ROOT / "docs/method.md"] + PAGES[ROOT / "docs/gpu.md"]
    assert [name for name in METRICS if f"`{name}`" not in explained] == []


def test_links_lead_somewhere():
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", PAGES[path], re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, file, anchor)


@pytest.mark.parametrize("name", ["floor_s", "lingering_s", "yardstick", "readings", "remedies", "basis: turns"])
def test_the_glossary_explains_each_key_that_the_prose_calls_something_else(name):
    assert f"`{name}`" in reference_section("Glossary")
