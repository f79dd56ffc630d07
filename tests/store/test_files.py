import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.model.errors import FeedbenchError
from feedbench.store import files
from feedbench.store.benchmark_json import benchmark_json
from feedbench.store.document import to_document
from feedbench.store.peek import peek_key
from support.stored import format1_run

RUN = format1_run()
CONTENT = json.dumps(benchmark_json(RUN)).encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("form", [to_document, benchmark_json])
def test_a_file_that_an_editor_saved_again_opens(tmp_path, encoding, form):
    path = tmp_path / "run.json"
    path.write_text(json.dumps(form(RUN), indent="\t", ensure_ascii=False), encoding, newline="\r\n")

    assert files.read_run(path) == RUN
    assert peek_key(path) == (RUN.suite, RUN.hardware)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"{}", "format is missing"),
        (b"[]", "must be an object"),
        (CONTENT[:500], "not JSON at line 1"),
        (b'{"a": "\xff"}', "byte 7 is not UTF-8 text"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"machine_info": {}, "benchmarks": []}', "saved by pytest-benchmark alone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_holds_no_run_is_refused_by_name(tmp_path, content, message):
    (tmp_path / "night.json").write_bytes(content)

    with pytest.raises(FeedbenchError, match=rf"night\.json.*{message}"):
        files.read_run(tmp_path / "night.json")


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, len(CONTENT) - 1), st.binary(max_size=3), st.booleans())
def test_cut_or_overwritten_bytes_give_no_other_error(tmp_path_factory, position, noise, cut):
    path = tmp_path_factory.getbasetemp() / "noise.json"
    path.write_bytes(CONTENT[:position] + (b"" if cut else noise + CONTENT[position + 1 :]))

    key = peek_key(path)
    try:
        opened = files.read_run(path)
    except FeedbenchError as error:
        assert str(path) in str(error)
    else:
        assert not cut
        assert key in (None, (opened.suite, opened.hardware))


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    (tmp_path / "big.json").write_bytes(b" " * 2**21)

    with pytest.raises(FeedbenchError, match="larger than 1 MiB"):
        files.read_json(tmp_path / "big.json")


def test_a_write_that_is_cut_short_leaves_the_old_file(tmp_path):
    path = tmp_path / "run.json"
    path.write_text("old")
    script = (
        "import resource, sys; from feedbench.store.files import write_text;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10)); write_text(sys.argv[1], 'new' * 99)"
    )

    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)

    assert f"cannot write {path}: File too large" in result.stderr
    assert (os.listdir(tmp_path), path.read_text()) == (["run.json"], "old")  # noqa: PTH208


def test_standard_output_is_appended_to_and_not_replaced(tmp_path):
    script = "from feedbench.store.files import *; print('a'); write_json('/dev/stdout', 1); print('b')"
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)

    assert (tmp_path / "log").read_text() == "a\n1\nb\n"


def test_a_link_and_the_mode_of_its_file_are_kept(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")

    files.write_text(tmp_path / "link", "new")

    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


def test_checking_a_place_makes_nothing_and_refuses_what_cannot_work(tmp_path):
    files.check_writable(tmp_path / "new/folder/run.json")
    assert not any(tmp_path.iterdir())

    (tmp_path / "file").touch()
    with pytest.raises(FeedbenchError, match="it is a folder"):
        files.check_writable(tmp_path)
    with pytest.raises(FeedbenchError, match="file is not a folder"):
        files.check_writable(tmp_path / "file/run.json")
