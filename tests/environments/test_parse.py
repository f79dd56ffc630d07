import sys

import pytest

from feedbench.environments.parse import Interpreter, Packages, Revision, Variable, parse
from feedbench.model.errors import FeedbenchError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.15", Packages("==2.15.*")),
        ("2.16.1", Packages("==2.16.1")),
        ("2.20.0rc0", Packages("==2.20.0rc0")),
        ("2.16 keras == 3.3.3", Packages("==2.16.*", None, ("keras==3.3.3",))),
        ("tf_keras 2.16", Packages("==2.16.*", None, ("tf-keras",))),
        ("TensorFlow_CPU==2.16.2 keras==3.3.3", Packages("==2.16.2", "tensorflow-cpu", ("keras==3.3.3",))),
        ("tensorflow[and-cuda]>=2.19", Packages(">=2.19", "tensorflow[and-cuda]")),
        ("git:origin/main~2", Revision("origin/main~2")),
        ("env:XLA_FLAGS=--a=1 --b", Variable("XLA_FLAGS", "--a=1 --b")),
        ("env:EMPTY=", Variable("EMPTY", "")),
    ],
)
def test_each_kind_of_side_is_understood(text, expected, tmp_path):
    (tmp_path / "2.15").mkdir()

    assert parse(text, tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a side"),
        ("--no-index", "is not a side"),
        ("2.15 --no-index", "neither a version nor a requirement"),
        ("2.15 keras=3", "neither a version nor a requirement"),
        ("2.15 2.16", "more than once"),
        ("keras==3.3.3", "names no TensorFlow"),
        ("main", "git:REF"),
        ("x" * 5000, "names no TensorFlow"),
        ("tensorflow@file:///tf.whl", "URL or a marker"),
        ("git:", "names no commit"),
        ("git:--all", "names no commit"),
        ("env:NAME", "sets no variable"),
        ("env:1A=b", "sets no variable"),
        ("venv/bin/python", "there is no Python"),
        ("~nobody-of-that-name/python", "there is no Python"),
        (".", "neither a Python nor a virtual environment"),
    ],
    ids=lambda value: value[:30],
)
def test_anything_else_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(FeedbenchError, match=message):
        parse(text, tmp_path)


@pytest.mark.parametrize("text", ["mon café", "mon café/bin/python"])
def test_the_link_of_a_virtual_environment_is_not_followed(text, tmp_path):
    python = tmp_path / "mon café/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)

    assert parse(text, tmp_path) == Interpreter(str(python))
