import ast
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedbench.model.errors import FeedbenchError
from feedbench.worker.scripts.notebook import cells_of, without_magics

PYTHON = ["x = 7 % 4", "text = '''\n%time kept\n!kept\n'''", "y = (8\n% 3)", "z = (1\n!= 2)", "if x: pass", ""]
MAGICS = ["%matplotlib inline", "!echo 'it's (", "files = !ls", "np.zeros?", "!pip install a \\\n  b", "%cd .."]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(PYTHON + MAGICS), max_size=6))
def test_magics_go_and_all_python_stays_on_its_line(parts):
    source = "\n".join(parts)
    cleaned = without_magics(source, [])
    ast.parse(cleaned)
    line = 0
    for part in parts:
        count = part.count("\n") + 1
        assert ("\n".join(cleaned.split("\n")[line : line + count]) == part) == (part in PYTHON)
        line += count


def test_timed_code_still_runs_and_a_cell_in_another_language_does_not():
    left_out = []
    assert without_magics("%%time\n%time fit()", left_out) == "\nfit()"
    assert (without_magics("%%html\n<b>data</b>", left_out), left_out) == ("", ["%%html"])


@pytest.mark.parametrize("content", ["", "[]", json.dumps({"worksheets": []}), json.dumps({"cells": [{}]})])
def test_a_file_that_is_no_notebook_is_refused(tmp_path, content):
    with pytest.raises(FeedbenchError, match="is no notebook"):
        cells_of(tmp_path / "a.ipynb", content.encode())


@pytest.mark.parametrize(
    "cell", ["pip install x", "!pip install x", "!python -m pip install x", "!apt-get install x", "%pip install x"]
)
def test_nothing_is_installed(cell):
    assert without_magics(cell, []) == "pass"


@pytest.mark.parametrize("cell", ["!pip install x && unzip a.zip", "%%bash\npip \\\n  install x\nunzip a.zip"])
def test_the_commands_beside_an_installation_still_run(cell):
    assert "unzip a.zip" in without_magics(cell, []) and "install" not in without_magics(cell, [])


@pytest.mark.parametrize("cell", ["ls = 3", "cd (1)", "ls\nx = 1", "lsq"])
def test_python_that_looks_like_a_magic_without_its_sign_stays(cell):
    assert without_magics(cell, []) == cell


@pytest.mark.tensorflow
def test_a_notebook_runs_as_in_jupyter(pool, side, scripts):
    cells = [
        "import asyncio, os\nfrom common import *\nfolder = 'made'",
        "mkdir made",
        "%%writefile {folder}/rows.txt\n64",
        "%cd $folder\n%env TIMES=2\n!cp rows.txt copy.txt\n!false",
        "    lines = !cat copy.txt\n    rows = int(lines[0]) * int(os.environ['TIMES'])",
        "%%bash\necho 'rows += 32' > more.py",
        "%run -i more.py\nawait asyncio.sleep(0)",
        "compiled().fit(dataset(rows))",
    ]
    notebook = {"cells": [{"cell_type": "code", "source": each} for each in cells]}
    (scripts.path / "jupyter.ipynb").write_text(json.dumps(notebook))
    before = scripts.hashes()
    assert scripts.examine(pool, side, "jupyter.ipynb").case.value("examples") == 160
    assert scripts.hashes() == before
