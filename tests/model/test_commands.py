import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.measure.request import pipeline_from
from feedbench.model.commands import run_by, script_of_command
from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import Script
from feedbench.store.secret_values import secrets_of_job

PYTHON = sys.executable


@pytest.fixture
def here(tmp_path):
    for name, text in {
        "train.py": "",
        "tool": f"#!{PYTHON}\n",
        "run.sh": "#!/bin/sh\n",
        "torchrun": f"#!{PYTHON}\n",
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o644 if name == "train.py" else 0o755)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("PYTHON -u -W ignore train.py -m 1", Script("train.py", ("-m", "1"), python=PYTHON)),
        ("PYTHON -m a.b --x", Script("", ("--x",), module="a.b", python=PYTHON)),
        ("env A=1 PYTHON -uma.b", Script("", module="a.b", python=PYTHON, variables=(("A", "1"),))),
        ("./tool train", Script("tool", ("train",), python=PYTHON)),
        ("A=1 ./run.sh 2", Script("", command=("./run.sh", "2"), variables=(("A", "1"),))),
        ("./torchrun train.py", Script("", command=("./torchrun", "train.py"))),
        ("env -u A ./tool", Script("", command=("env", "-u", "A", "./tool"))),
    ],
)
def test_a_command_is_read_as_a_shell_would_run_it(here, command, expected):
    words = [PYTHON if word == "PYTHON" else word for word in command.split()]
    assert script_of_command(words, str(here)) == replace(expected, file=expected.file and str(here / expected.file))


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["-u", "-B", "-Wignore", "-X dev"])), st.lists(st.text()))
def test_the_words_after_a_module_are_its_own(options, words):
    script = run_by(PYTHON, [*" ".join(options).split(), "-m", "job", *words], "/")
    assert (script.module, script.args) == ("job", tuple(words))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": []}, "has no program"),
        ({"command": "python train.py"}, "must be a list of words"),
        ({"command": ["train.py"]}, "Write: python train.py"),
        ({"command": ["no-such-program"]}, "was not found"),
        ({"command": [PYTHON, "absent.py"]}, "no Python file"),
        ({"command": [PYTHON, "train.py"], "args": ["a"]}, "Leave out args"),
        ({"command": [PYTHON, "train.py"], "batch_size": 3}, "brings its own"),
        ({}, "either an input, or a command"),
    ],
)
def test_a_bad_command_is_refused(here, monkeypatch, options, message):
    monkeypatch.chdir(here)
    with pytest.raises(FeedbenchError, match=message):
        pipeline_from(None, base=here, **options)


def test_the_words_and_variables_of_a_command_may_be_secret(here, monkeypatch):
    monkeypatch.chdir(here)
    command = ["API_KEY=quokka-numbat", "./run.sh", "--password", "quokka-wombat"]
    assert {"quokka-numbat", "quokka-wombat"} <= set(
        secrets_of_job(pipeline_from(None, base=here, command=command)).likely
    )
