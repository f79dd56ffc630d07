"""Recipes are written into source of many styles, which then runs on a stand-in for `tf.data.Dataset`."""

import json
import subprocess
import sys
import types
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from feedbench.diagnose.patch.patcher import Patcher
from feedbench.diagnose.rewrites import helpers, moves
from feedbench.diagnose.rewrites.caching import Room, cached
from feedbench.diagnose.rewrites.fix import FULL_SHUFFLE, Fix
from feedbench.diagnose.rewrites.lines import call_text
from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.model.rewrites import Chain, Recipe, Step
from feedbench.model.stages import Site, StageCall
from feedbench.worker.scripts.notebook import cells_of


class Dataset:
    """Records its calls with their lines."""

    def __init__(self, calls=()):
        self.calls = calls

    def __getattr__(self, method):
        def call(*arguments, **keywords):
            frame = sys._getframe(1)
            return Dataset((*self.calls, (method, arguments, keywords, Site(frame.f_code.co_filename, frame.f_lineno))))

        return call

    def text(self):
        return [(method, *arguments, *keywords.values()) for method, arguments, keywords, _ in self.calls]


def run(parts):
    tf = types.SimpleNamespace(data=types.SimpleNamespace(AUTOTUNE=-1))
    names = {"source": Dataset, "tf": tf, "parse": "parse", "augment": "augment", "get_ipython": mock.Mock()}
    for file, text in parts:
        exec(compile(text.replace("import tensorflow as tf", "pass"), str(file), "exec"), names)
    return names


def chain_of(dataset, form="as is"):
    def described(method, arguments, _, site):
        is_map, is_random = method == "map", arguments == ("augment",)
        return StageCall(
            method,
            site=site,
            parameters=("map_func", "num_parallel_calls") if is_map else ("size",),
            reshuffles=method == "shuffle",
            stateful=is_random,
            effect="random" if is_random else "pure",
            batch_form=form if is_map else None,
            example_bytes=8,
        )

    return Chain(tuple(described(*call) for call in dataset.calls), head_order="fixed", head_bytes=8)


def batch_first(chain):
    return next(moves.batch_first(chain, Fix(chain.unchanged))).recipe


def with_a_cache(chain):
    return cached(chain, Fix(chain.unchanged), Room(10**9, 10, None))[0].recipe


def patched(folder, source, recipe_of, form="as is"):
    file = folder / "train.py"
    file.write_bytes(source.encode())
    chain = chain_of(run([(file, source)])["train"], form)
    patcher = Patcher(chain, Program(folder))
    texts = patcher.texts(recipe_of(chain))
    assert file.read_bytes() == source.encode()
    return texts[str(file)], patcher.diff(texts)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "train = (\n    source()\n    .map(parse)\n    .shuffle(  100 )\n    .batch(32)\n)  # Training.\n",
            "train = (\n    source()\n    .shuffle(  100 )\n    .batch(32)\n    .map(parse)\n)  # Training.\n",
        ),
        (
            "SIZE = 32\nds = source()\nds = ds.map(parse)\n# Batches.\nds = ds.batch(SIZE)  # Of 32.\ntrain = ds.prefetch(1)",
            "SIZE = 32\nds = source()\nds = ds.batch(SIZE).map(parse)\n# Batches.\n# Of 32.\ntrain = ds.prefetch(1)",
        ),
        (
            "def load():\r\n\treturn source().map(parse)\r\ndef ready(ds, n):\r\n\treturn ds.batch(n)\r\ntrain = ready(load(), 8)\r\n",
            "def load():\r\n\treturn source()\r\ndef ready(ds, n):\r\n\treturn ds.batch(n).map(parse)\r\ntrain = ready(load(), 8)\r\n",
        ),
    ],
    ids=["a chain", "a sequence", "helper functions"],
)
def test_a_patch_keeps_the_formatting_and_git_applies_it(tmp_path, before, after):
    text, diff = patched(tmp_path, before, batch_first)
    assert text == after
    subprocess.run(["git", "apply", "-"], input=diff.encode(), cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "train.py").read_bytes() == after.encode()


@pytest.mark.parametrize(
    "source",
    [
        "rows = source().map(parse)\nheld_out = rows.take(5)\ntrain = rows.batch(32)",
        "def load():\n    return source().map(parse)\nheld_out = load()\ntrain = load().batch(32)",
        "def make(size):\n    ds = source().map(parse)\n    if size:\n        ds = ds.batch(size)\n    return ds\ntrain = make(8)",
        "def make(f):\n    return source().map(f).batch(8)\nother = make(augment)\ntrain = make(parse)",
        "f, n = parse, 1\nds = source().map(f)\nf, n = augment, 8\ntrain = ds.batch(n)",
        "def f(ds):\n    if not ds:\n        return ds\n    return ds.map(parse)\ntrain = f(source()).batch(8)",
        "ds = source()\nfor f in (parse, parse):\n    ds = ds.map(f)\ntrain = ds.batch(8)",
        "ds, crop = source(), False\nif crop:\n    ds = ds.map(augment)\ntrain = ds.map(parse).batch(8)",
    ],
    ids=[
        "a shared variable",
        "a shared function",
        "a conditional batch",
        "a caller's function",
        "new values",
        "an early return",
        "a loop",
        "an optional stage before the map",
    ],
)
def test_a_change_that_other_code_would_notice_is_refused(tmp_path, source):
    with pytest.raises(Unpatchable):
        patched(tmp_path, source, batch_first)


def test_a_cache_is_not_put_behind_what_another_caller_adds(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "tune.py").write_text("import train\ntrain.make(True)")
    source = "def make(more):\n    ds = source()\n    if more:\n        ds = ds.map(augment)\n    return ds.map(parse).batch(8)\n"
    with pytest.raises(Unpatchable):
        patched(tmp_path, source + "train = make(False)", with_a_cache)


@pytest.mark.parametrize(
    "source",
    [
        "ds = from_directory()\nnames = ds.class_names",
        "train, held_out = from_directory(str(path))",
        "ds = from_directory()\ndef report(data):\n    return data.class_names",
    ],
)
def test_a_librarys_dataset_is_not_replaced_if_the_code_needs_it_as_it_is(tmp_path, source):
    (file := tmp_path / "train.py").write_text(source)
    with pytest.raises(Unpatchable):
        Patcher(Chain(site=Site(str(file), 1)), Program(tmp_path)).texts(Recipe((Step("cache"),)))


def test_helpers_are_defined_and_tensorflow_is_imported(tmp_path):
    text, _ = patched(
        tmp_path, '"""A job."""\n\n# Input.\ntrain = source().map(parse).batch(8)\n', batch_first, "vectorised"
    )
    assert text.startswith('"""A job."""\n\n\nimport tensorflow as tf\n\n\ndef vectorised(function):')
    assert text.endswith("\n\n\n# Input.\ntrain = source().batch(8).map(vectorised(parse))\n")


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("('sgd', run_eagerly=True)", "('sgd', run_eagerly=False, jit_compile=True)"),
        (
            "(\n    'sgd',  # Plain.\n    'mse',\n)",
            "(\n    'sgd',  # Plain.\n    'mse',\n    run_eagerly=False,\n    jit_compile=True,\n)",
        ),
        ("(\n    'sgd',  # Plain.\n)", "(\n    'sgd',  # Plain.\n    run_eagerly=False,\n    jit_compile=True,\n)"),
        ("('sgd', **more)", """('sgd', **{**more, "run_eagerly": False, "jit_compile": True})"""),
    ],
)
def test_compile_options_replace_or_follow_the_users(tmp_path, call, expected):
    (file := tmp_path / "train.py").write_text(f"model.compile{call}\n")
    recipe = Recipe(compile=(("run_eagerly", "False"), ("jit_compile", "True")))
    assert Patcher(Chain(), Program(tmp_path), Site(str(file), 1)).texts(recipe) == {
        str(file): f"model.compile{expected}\n"
    }


def test_a_py_dataset_gets_its_workers_where_it_is_made(tmp_path):
    (file := tmp_path / "train.py").write_text("history = model.fit(Batches(x, y), epochs=2)\n")
    recipe = Recipe(wrapper="with_workers", helpers=(helpers.with_workers(8, False),))
    (text,) = (
        Patcher(Chain(site=Site(str(file), 1), sequence_class="Batches"), Program(tmp_path)).texts(recipe).values()
    )
    assert text.endswith("history = model.fit(with_workers(Batches(x, y)), epochs=2)\n")


@pytest.mark.parametrize(
    "saved",
    [
        lambda notebook: json.dumps(notebook, indent=1, ensure_ascii=False) + "\n",
        lambda notebook: json.dumps(notebook, separators=(",", ":")).replace("<", "\\u003c"),
        lambda notebook: "\ufeff" + json.dumps(notebook, indent=2).replace("\n", "\r\n"),
    ],
    ids=["by Jupyter", "without spaces", "with a BOM and CRLF"],
)
def test_a_notebook_keeps_its_magics_its_other_cells_and_the_form_in_which_it_was_saved(tmp_path, saved):
    sources = (
        ["%%bash\n", "ls"],
        ["%matplotlib inline\n", "1 < 2\n", "ds = source().map(parse)"],
        "train = ds.batch(8)",
    )
    code = ({"cell_type": "code", "outputs": [{"source": "a"}], "source": each} for each in sources)
    old = saved({"cells": [{"cell_type": "markdown", "source": ["é"]}, *code]}).encode()
    (file := tmp_path / "a.ipynb").write_bytes(old)
    chain = chain_of(run(cells_of(file, old))["train"])
    (text,) = Patcher(chain, Program(tmp_path)).texts(batch_first(chain)).values()
    assert text.encode() == old.replace(b".map(parse)", b".batch(8).map(parse)").replace(b"ds.batch(8)", b"ds")


@pytest.mark.parametrize(
    "old",
    [
        "\ufefftrain = source().map(parse).batch(8)\r\n# é\r\n".encode(),
        "# coding: latin-1\ntrain = source().map(parse).batch(8)  # é\n".encode("latin-1"),
    ],
    ids=["a BOM and CRLF", "Latin-1"],
)
def test_a_script_keeps_its_encoding_and_git_applies_the_patch_in_a_folder_of_the_same_name(tmp_path, old):
    (file := tmp_path / "job/job/train.py").parent.mkdir(parents=True)
    file.write_bytes(old)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    chain = chain_of(run([(file, old.decode("latin-1" if old.startswith(b"#") else "utf-8-sig"))])["train"])
    patcher = Patcher(chain, Program(tmp_path / "job"))
    diff = patcher.diff(patcher.texts(batch_first(chain))).encode(errors="surrogateescape")
    subprocess.run(["git", "apply", "-p1", "-"], input=diff, cwd=tmp_path / "job", check=True, capture_output=True)
    assert file.read_bytes() == old.replace(b".map(parse).batch(8)", b".batch(8).map(parse)")


def test_a_line_that_grows_too_long_is_broken_and_a_cache_gets_its_size_in_a_comment(tmp_path):
    name = "a_rather_long_name_for_the_number_of_examples"
    text, _ = patched(tmp_path, f"{name} = 8\nif True:\n    train = source().map(parse).batch({name})\n", with_a_cache)
    assert text.endswith(
        "    # Prepare the data once. The cache keeps about 8 B in memory for each example.\n"
        f"    train = (\n        source()\n        .map(parse)\n        .batch({name})\n        .cache()\n    )\n"
    )


LINKS = ("chain", "same name", "new name", "peek", "function", "condition")
CALLS = ("shuffle(SIZE * 4)", "map(parse)", "map(augment)", "batch(SIZE)", "prefetch(2)")


@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(LINKS), min_size=5, max_size=5), st.sampled_from([batch_first, with_a_cache]))
def test_a_patch_builds_its_recipe_and_changes_no_other_dataset(tmp_path_factory, links, recipe_of):
    source, name = "SIZE, peeks = 8, []\nds = source()", "ds"
    for number, (link, call) in enumerate(zip(links, CALLS, strict=True)):
        new = f"ds{number}" if link == "new name" else name
        source += {
            "chain": f".{call}",
            "peek": f"\npeeks.append({name}.take(1))\n{name} = {name}.{call}",
            "function": f"\ndef stage{number}(data):\n    return data.{call}\n{name} = stage{number}({name})",
            "condition": f"\nif SIZE:\n    {name} = {name}.{call}",
        }.get(link, f"\n{new} = {name}.{call}")
        name = new
    source += f"\ntrain = {name}\n"
    old = run([("train.py", source)])
    try:
        text, _ = patched(tmp_path_factory.mktemp("patch"), source, recipe_of)
    except Unpatchable:
        assert {"peek", "condition"} & {*links}, source
        return
    new, own = run([("train.py", text)]), old["train"].text()
    steps = recipe_of(chain_of(old["train"])).steps
    assert new["train"].text() == [(step.method,) if step.origin is None else own[step.origin] for step in steps], text

    def without_caches(names):
        return [[call for call in each.text() if call != ("cache",)] for each in names["peeks"]]

    assert [sorted(map(str, each)) for each in without_caches(new)] == [
        sorted(map(str, each)) for each in without_caches(old)
    ], text


def test_a_helper_follows_the_users_definitions_and_an_import_joins_the_others(tmp_path):
    source = (
        "import sys\n\n\ndef own():\n    pass\n\n\n# The size.\nSIZE = 8\ntrain = source().map(parse).batch(SIZE)\n"
    )
    text, _ = patched(tmp_path, source, batch_first, "vectorised")
    assert text.startswith("import sys\nimport tensorflow as tf\n\n\ndef own():\n    pass\n\n\ndef vectorised(")
    assert text.endswith(
        "return of_batch\n\n\n# The size.\nSIZE = 8\ntrain = source().batch(SIZE).map(vectorised(parse))\n"
    )


def test_tensorflow_is_imported_after_the_script_has_set_its_variables(tmp_path):
    source = "import os\nos.environ.get('A')\ntrain = source().map(parse).batch(8)\n"
    text, _ = patched(tmp_path, source, batch_first, "vectorised")
    assert text.startswith("import os\nos.environ.get('A')\nimport tensorflow as tf\n\n\ndef vectorised(")


def chain_text(*lines):
    return "train = (\n" + "".join(f"    {line}\n" for line in lines) + ")\n"


def test_the_comments_of_a_chain_stay_with_their_calls(tmp_path):
    read, parse, batch = "source()  # Read.", ("# Slow.", ".map(parse)  # Parse."), ".batch(8)  # Group."
    text, _ = patched(tmp_path, chain_text(read, *parse, batch), batch_first)
    assert text == chain_text(read, batch, *parse)
    text, _ = patched(tmp_path, chain_text(read, *parse, ".shuffle(9)", batch), with_a_cache)
    assert text.endswith(chain_text(read, *parse, ".cache()", ".shuffle(9)", batch))


def test_a_comment_follows_its_call_into_another_statement(tmp_path):
    source = "ds = (\n    source()\n    .map(parse)\n)\n" + chain_text("ds", ".batch(8)  # Group.", ".prefetch(1)")
    text, _ = patched(tmp_path, source.replace("(parse)", "(parse)  # Parse."), batch_first)
    assert text.count("#") == 2 and ".map(parse)  # Parse.\n" in text and ".batch(8)  # Group.\n" in text


def test_a_change_that_would_lose_the_border_between_two_cells_is_refused(tmp_path):
    cells = [{"cell_type": "code", "source": text} for text in ("a = 1", "b = 2")]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    file = Program(tmp_path).file(tmp_path / "a.ipynb")
    with pytest.raises(Unpatchable, match="would join cells"):
        file.text_of(file.module.with_changes(body=file.module.body[:-1]))


def test_a_helper_goes_below_the_magic_of_its_cell(tmp_path):
    cells = [{"cell_type": "code", "source": "%%time\n# Input.\ntrain = source().map(parse).batch(8)"}]
    (file := tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    chain = chain_of(run(cells_of(file, file.read_bytes()))["train"], "vectorised")
    (text,) = Patcher(chain, Program(tmp_path)).texts(batch_first(chain)).values()
    source = "".join(json.loads(text)["cells"][0]["source"])
    assert source.startswith("%%time\nimport tensorflow as tf\n") and "def vectorised" in source


def test_a_map_does_not_go_behind_a_batch_that_another_run_leaves_out(tmp_path):
    source = "size = 8\ntrain = source().map(parse)\nif size:\n    train = train.batch(size)\n"
    with pytest.raises(Unpatchable, match="batched only under a condition"):
        patched(tmp_path, source, batch_first)


@pytest.mark.tensorflow
@pytest.mark.versions
def test_a_new_shuffle_repeats_its_orders_in_another_run_only_if_the_users_does(side):
    program = f"""
import tensorflow as tf
{helpers.CACHE_EXAMPLES}
for seed in (7, None):
    for build in (cache_examples, lambda batches: batches.cache().{call_text(FULL_SHUFFLE)}):
        runs = [build(tf.data.Dataset.range(64).shuffle(64, seed).batch(1)) for _ in range(3)]
        print(len({{tuple(int(batch[0]) for batch in run) for run in runs for epoch in range(2)}}))
"""
    done = subprocess.run([side.python, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2", "2", "6", "6"]
