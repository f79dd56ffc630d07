"""What the source shows about the runs that were not measured."""

import contextlib
import textwrap

import libcst as cst
import pytest

from feedbench.diagnose.source.dormant import with_dormant_effects
from feedbench.diagnose.source.keras_use import keras_use
from feedbench.diagnose.source.origins import Observed, require_same_in_every_run
from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.diagnose.source.traits import Traits, traits_of
from feedbench.diagnose.source.values import Code, Values, last_name
from feedbench.model.inspection import Inspection, Passes, Repeats
from feedbench.model.rewrites import Chain
from feedbench.model.stages import Site, StageCall

IMPORTS = "import functools, tensorflow as tf, numpy as np, other_library\n"
JITTER = """
STEPS = [tf.abs]
def shake(x):
    return tf.random.uniform([]) if FLAG else x
def each(x):
    for step in STEPS:
        x = step(x)
"""
HELPER = """
def make(training=False):
    ds = tf.data.Dataset.range(9).map(lambda x: x + 1)
    if training:
        ds = ds.shuffle(9)
    return ds.batch(3)
"""


@pytest.fixture
def read(tmp_path):
    def last_call(source, name, **others):
        """The program, and the last call of that name."""
        for module, text in {"train": source, **others}.items():
            (tmp_path / f"{module}.py").write_text(IMPORTS + textwrap.dedent(text))
        program = Program(tmp_path, ["train.py"])
        file = program.file(tmp_path / "train.py")
        return program, Code(file, [call for call in file.nodes(cst.Call) if last_name(call.func) == name][-1])

    return last_call


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x = np.random.rand(3)\nds.map(lambda i: tf.gather(x, i))", Traits()),
        ("def f(x):\n    return tf.image.random_crop(x) if FLAG else x\nds.map(f)", Traits(branches=True, random=True)),
        ("ds.map(lambda x: tf.nn.uniform_candidate_sampler(x) if FLAG else x)", Traits(branches=True, random=True)),
        ("ds.map(lambda x: tf.random.normal([], **{'a': 1}))", Traits(random=True, seeded=True)),
        ("def f(x):\n    return x / 2 if FLAG else x\nds.map(f)", Traits(branches=True)),
        ("def f(x):\n    return other_library.f(x) if FLAG else x\nds.map(f)", Traits(branches=True, unknown=True)),
        ("def f(x, on):\n    return tf.random.normal([]) if on else x\nds.map(lambda x: f(x, False))", Traits()),
        ("def f(x, on):\n    return tf.random.normal([]) if on else x\nds.map(functools.partial(f, on=0))", Traits()),
        ("g = (lambda x: tf.random.normal([])) if FLAG else tf.abs\nds.map(g)", Traits(branches=True, random=True)),
        ("from jitter import shake\nds.map(lambda x: shake(x))", Traits(branches=True, random=True)),
        (
            "steps = []\nif FLAG:\n    steps.append(tf.keras.layers.RandomFlip())\nnet = tf.keras.Sequential(steps)\n"
            "ds.map(lambda x: net(x))",
            Traits(branches=True, random=True),
        ),
        (
            "def f(x):\n    return np.random.rand()\nds.map(lambda x: tf.numpy_function(f, [x]))",
            Traits(random=True, python=True),
        ),
        ("t = tf.lookup.experimental.MutableHashTable()\nds.map(lambda x: t.lookup(x))", Traits(variable=True)),
        ("ds.map(lambda x: NORMS[args.norm](x))", Traits(branches=True, unknown=True)),
        ("f = getattr(other_library, args.name)\nds.map(f)", Traits(branches=True, unknown=True)),
        ("def f(x):\n    return tf.image.sample_distorted_bounding_box(x)\nds.map(f)", Traits(random=True)),
        ("mix = tf.keras.layers.MixUp()\nds.map(lambda x: mix(x) if FLAG else x)", Traits(branches=True, unknown=True)),
        ("from numpy.random import beta\nds.map(lambda x: beta(1, 1))", Traits(random=True)),
        (
            "class A:\n    def __call__(self, x):\n        np.random.rand()\nclass B(A):\n    pass\nds.map(B())",
            Traits(random=True),
        ),
        ("class A:\n    def __init__(self):\n        self.f: F = tf.random.normal\nds.map(A().f)", Traits(random=True)),
        (
            "def wrap(f):\n    return lambda x: np.random.rand()\n@wrap\ndef f(x):\n    pass\nds.map(f)",
            Traits(random=True),
        ),
        ("S = 1\ndef f(x):\n    return x * S\nds.map(f)\nS = 2", Traits(rebound=True)),
        ("def denoise(sample):\n    return sample.get('x')\nds.map(denoise)", Traits()),
        ("def make(m):\n    return lambda x: x - m\nm = np.random.rand()\nds.map(make(m))", Traits()),
        ("from keras.layers import add\ndef f(x):\n    return x\nadd([1])\nds.map(f)", Traits()),
        ("def make(m):\n    return lambda x: x - m\nfor _ in R:\n    a, b = f(a), f(b)\n    ds.map(make(a))", Traits()),
        ("v = tf.Variable(1)\nds.map(lambda x: x * v)", Traits(variable=True)),
        (
            "class A:\n    def f(self, x):\n        self.r = tf.R()\n        self.r.uniform()\nds.map(A().f)",
            Traits(random=True),
        ),
        ("class Recipe:\n    transform: F\nds.map(RECIPES[args.name].transform)", Traits(unknown=True)),
        ("c = types.SimpleNamespace(f=g)\nclass A:\n    def f(self):\n        pass\nds.map(c.f)", Traits(unknown=True)),
        ("import importlib\nm = importlib.import_module(args.m)\nds.map(m.prepare)", Traits(unknown=True)),
        ("f = TABLE.get(NAME, tf.identity)\nds.map(lambda x: f(x))", Traits(branches=True, unknown=True)),
        ("def pick():\n    return TABLE.get(NAME)\nds.map(pick())", Traits(branches=True, unknown=True)),
        ("t = other_library.Tokenizer()\nds.map(lambda x: t.tokenize(x))", Traits()),
        ("layers = tf.keras.layers\nscale = layers.Rescaling(2)\nds.map(lambda x: scale(x))", Traits()),
        ("L = tf.keras.layers\nmix = L.MixUp(args.alpha)\nds.map(lambda x: mix(x))", Traits(random=True)),
        ("ds.map(lambda x: other_library.prepare(x, training=FLAG))", Traits(random=True)),
        (
            "adam = tf.keras.optimizers.Adam()\nds.map(lambda x: x * adam.iterations if FLAG else x)",
            Traits(branches=True, variable=True),
        ),
        ("w = tf.Variable(1) if FLAG else 1\nds.map(lambda x: x * w)", Traits(variable=True)),
        ("args = parser.parse_args()\nds.map(lambda x: x * args.scale if FLAG else x)", Traits(branches=True)),
        ("NAMES = []\nds.map(lambda row: {**row, **{n: row['a'] for n in NAMES}})", Traits(branches=True)),
        ("ds.map(lambda row: [value for value in row.values()])", Traits()),
        (
            "def main(on=False):\n    ds.map(lambda x: tf.random.normal([]) if on else x)\nfire.Fire(main)",
            Traits(branches=True, random=True),
        ),
        (
            "@gin.configurable\ndef make(on=False):\n    ds.map(lambda x: tf.random.normal([]) if on else x)\nmake()",
            Traits(branches=True, random=True),
        ),
        ("def make(w):\n    ds.map(lambda x: x * w)\nv = tf.Variable(1) if F else 1\nmake(v)", Traits(variable=True)),
        (
            "import jitter\nif FLAG:\n    jitter.STEPS.append(jitter.shake)\nds.map(jitter.each)",
            Traits(branches=True, random=True),
        ),
        ("KEY = 'a'\nds.map(lambda row: row[KEY])", Traits(branches=True)),
    ],
)
def test_a_functions_branches_count_whether_or_not_they_ran(read, source, expected):
    program, stage = read(source, "map", jitter=JITTER)
    assert traits_of(Values(program), stage) == expected


@pytest.mark.parametrize(
    ("calls", "once"),
    [
        ("a, b = make(True), make()", True),
        ("a, b = make(training=True), make(FLAG)", False),
        ("a, b = make(True), make(True)", False),
        ("sets = {name: make(True) for name in NAMES}", False),
        ("for fold in range(5):\n    make(True)", False),
        ("sets = list(map(make, FLAGS))", False),
        ("def main():\n    make(True)\nif __name__ == '__main__':\n    app.run(main)", True),
        ("def fold():\n    make(True)\nfold()\nfold()", False),
    ],
)
def test_a_branch_of_a_helper_runs_once_only_if_one_caller_can_reach_it(read, calls, once):
    program, shuffle = read(HELPER + calls, "shuffle")
    assert Values(program).runs_at_most_once(shuffle) == once


def test_a_caller_in_another_file_counts(read):
    program, shuffle = read(HELPER + "make(True)", "shuffle", tune="from train import make as build\nbuild(True)")
    assert not Values(program).runs_at_most_once(shuffle)


@pytest.mark.parametrize(
    ("source", "refusal"),
    [
        (HELPER + "fit(make())", None),
        (HELPER + "sets = {name: make(name == 'a') for name in 'ab'}\nfit(sets['b'])", None),
        (HELPER + "def both():\n    return make(True), make()\na, b = both()\nfit(b)", None),
        (HELPER + "fit(make(FLAG))", "what shuffle at train.py:6 does"),
        (HELPER + "sets = {name: make(name == 'a') for name in 'ab'}\nfit(sets['a'])", "what shuffle"),
        (HELPER + "ds = make()\nif FLAG:\n    ds = ds.map(lambda x: tf.random.normal([]))\nfit(ds)", "what map"),
        (HELPER + "ds = make()\nif FLAG:\n    ds = ds.repeat()\nfit(ds)", "what repeat"),
        (HELPER + "ds = make()\nif FLAG:\n    ds = other_library.mix(ds)\nfit(ds)", "only under a condition"),
        ("fit(tf.data.Dataset.list_files('*', shuffle=FLAG))", "shuffle at train.py:2 may differ"),
        ("fit(tf.data.Dataset.list_files('*', FLAG))", "shuffle at train.py:2 may differ"),
        ("fit(tf.data.TFRecordDataset(tf.data.Dataset.list_files('*')))", "list_files at train.py:2 shuffles more"),
        ("fit(tf.data.TFRecordDataset(tf.data.Dataset.list_files('*', shuffle=False)))", None),
        ("fit(tf.keras.utils.image_dataset_from_directory('a'))", "shuffles more data"),
        ("fit(tfds.load('mnist', shuffle_files=True))", "shuffles more data"),
        ("fit(tf.keras.utils.image_dataset_from_directory('a', **OPTIONS))", "takes arguments from"),
        (HELPER + "sets = {'a': make()}\nif FLAG:\n    sets['a'] = sets['a'].repeat()\nfit(sets['a'])", "what repeat"),
        (HELPER + "fit(None if FLAG else make())", "does not show where"),
        ("fit(tf.data.Dataset.range(9).shuffle(9).batch(2, drop_remainder=FLAG))", "drop_remainder at"),
        (HELPER + "fit(tf.data.Dataset.zip(tuple(make(FLAG) for _ in R)))", "what shuffle"),
        ("sets = {}\nsets['a'] = load()\nfit(sets['a'])", "does not show where"),
    ],
)
def test_a_dataset_is_cached_only_if_no_run_can_make_it_vary(read, source, refusal):
    program, fit = read(source, "fit")
    try:
        require_same_in_every_run(Values(program), fit.at(fit.node.args[0].value), Observed())
    except Unpatchable as reason:
        assert refusal and refusal in str(reason)
    else:
        assert refusal is None


def test_a_shuffle_under_a_condition_is_not_replaced_by_one_that_always_runs(read):
    program, fit = read(HELPER + "fit(make(FLAG))", "fit")
    observed = Observed(fit.file.nodes(cst.Call), shuffled=True)
    with pytest.raises(Unpatchable, match="a new one would always"):
        require_same_in_every_run(Values(program), fit.at(fit.node.args[0].value), observed)


def test_a_dormant_branch_keeps_a_map_from_a_cache_and_from_a_batch_and_unexplained_variation_rules_caches_out(read):
    program, _ = read("def f(x):\n    return tf.random.normal([]) if FLAG else x\nds.map(f)", "map")
    chain = Chain(
        (StageCall("map", site=Site("train.py", 4), source="train.py:4", batch_form="as is"),), head_order="fixed"
    )
    corrected = with_dormant_effects(Inspection(chain=chain), program, seeded=False)
    assert (corrected.calls[0].effect, corrected.calls[0].batch_form, corrected.head_order) == ("random", None, "fixed")
    varied = Inspection(chain=chain, passes=Passes(True, "content", Repeats(9, 9, 1, 1.0)))
    assert with_dormant_effects(varied, program, seeded=False).head_order is None


@pytest.mark.parametrize(
    ("source", "name", "expected"),
    [
        ("m.fit(a, callbacks=[tf.keras.callbacks.ModelCheckpoint(save_freq='epoch')])", "by_batch", ""),
        ("if FLAG:\n    calls.append(LambdaCallback(on_batch_end=f))", "by_batch", "on_batch_end"),
        ("if FLAG:\n    calls.append(other_library.MetricsLogger())", "by_batch", "MetricsLogger"),
        ("m.fit(a, steps_per_epoch=40)\nm.predict(b, steps=6)", "step_limits", (6, 40)),
        ("tuner.search(a, steps_per_epoch=n)", "has_other_limits", True),
        ("m.predict(a, None, 0, n)", "has_other_limits", True),
        ("m.predict(b, steps=n // 8)", "has_other_limits", True),
        ("train = functools.partial(m.fit, steps_per_epoch=n)", "has_other_limits", True),
        ("m.fit(a, **more)", "has_other_limits", True),
        ("keras.config.set_max_steps_per_epoch(5)", "has_other_limits", True),
        ("m.predict(b)", "unseen_call", "predict at later.py:3"),
        ("m.predict(b)", "predicts", True),
        ("tf.keras.utils.set_random_seed(1)", "seeded", True),
        ("", "options", ("jit_compile",)),
    ],
)
def test_the_calls_of_keras_are_read_in_every_file_of_the_program(read, source, name, expected):
    program, _ = read("m.compile(jit_compile=False)", "compile", later="import train\n" + source)
    assert getattr(keras_use(program, Site("train.py", 2)), name) == expected


@pytest.mark.parametrize(
    ("source", "is_read"),
    [
        (
            "m.fit(a, callbacks=[K.ModelCheckpoint('a', 'loss')] + ([K.CSVLogger('b')] if F else []))",
            True,
        ),
        ("class Own(K.Callback):\n    pass\ndef made():\n    return [Own(**more)]\nm.fit(a, callbacks=made())", True),
        ("def train(callbacks=None):\n    m.fit(a, callbacks=callbacks)\ntrain(callbacks=[K.History()])", True),
        ("m.fit(a, callbacks=[K.ModelCheckpoint('a', **config['checkpoint'])])", False),
        ("calls = []\nif FLAG:\n    calls.append(other_library.SWA())\nm.fit(a, callbacks=calls)", False),
        ("calls = [other_library.SWA()] if FLAG else []\ncalls += [K.History()]\nm.fit(a, callbacks=calls)", False),
        ("class Own(other_library.Base):\n    pass\nm.fit(a, callbacks=[Own()])", False),
        ("m.fit(a, callbacks=[getattr(K, name)() for name in config])", False),
    ],
)
def test_steps_are_grouped_safely_only_if_the_source_shows_each_callback(read, source, is_read):
    program, _ = read("K = tf.keras.callbacks\nm.compile()\n" + source, "compile")
    assert (keras_use(program, Site("train.py", 3)).by_batch == "") == is_read


def test_a_file_counts_if_another_script_imports_it_beside_the_job(read):
    program, _ = read("m.compile()", "compile", find="import train\nimport finder", finder="def on_batch_end(): pass")
    assert keras_use(program, Site("train.py", 2)).by_batch == "on_batch_end"


@pytest.mark.parametrize(
    ("source", "unseen"),
    [
        ("def main():\n    m.evaluate(a)\nif __name__ == '__main__':\n    main()", ""),
        ("def tune():\n    m.fit(b)\nif FLAG:\n    tune()", "fit at train.py:4"),
    ],
)
def test_a_call_of_keras_is_unseen_if_some_runs_leave_it_out(read, source, unseen):
    program, _ = read("m.compile()\n" + source, "compile")
    assert keras_use(program, Site("train.py", 2)).unseen_call == unseen


def test_a_file_that_runs_the_job_counts_as_one_that_imports_it(read):
    program, _ = read("m.compile()", "compile", tune="runpy.run_path('train.py')\nm.fit(a, steps_per_epoch=7)")
    assert keras_use(program, Site("train.py", 2)).step_limits == (7,)


SIMULATE = "def simulate():\n    np.save('rows', 1)\n"


@pytest.mark.parametrize(
    ("source", "writes"),
    [
        ("for shard in R:\n    simulate()\nm.fit(a)\nopen('log', 'w')", ""),
        (
            "class C:\n    def on_epoch_end(self):\n        model.save(), open('c'), open(log, 'a')\nm.fit(a)",
            "",
        ),
        ("class C:\n    def on_epoch_end(self, epoch):\n        if epoch == 5:\n            simulate()", "save()"),
        ("c = LambdaCallback(on_epoch_end=lambda *_: open('rows', mode='wb'))", "open()"),
        ("def train():\n    m.fit(a)\nfor _ in R:\n    train()\n    simulate()", "save()"),
        ("def on_epoch_end():\n    Image.fromarray(mask).save(path)", "save()"),
        ("m.fit(a)\nif FLAG:\n    simulate()\nm.fit(a)", "save()"),
        ("m.fit(a)\nfor _ in R:\n    simulate()\n    m.evaluate(a)", "save()"),
        ("m.fit(a)\nsimulate()\nrows = [x for x, y in a.take(3)]", "save()"),
        ("m.fit(a)\nmodel.save('m')\nnp.save('out', m.predict(a))", ""),
    ],
)
def test_code_that_may_write_data_between_epochs_is_found(read, source, writes):
    program, _ = read("m.compile()\n" + SIMULATE + source, "compile")
    assert keras_use(program, Site("train.py", 2)).writes == writes


@pytest.mark.parametrize(
    ("source", "form"),
    [
        ("ds.map(lambda x: x - tf.reduce_mean(x, -1))", "as is"),
        ("SCALE = 2\nds.map(lambda x: tf.abs(x / SCALE))", "vectorised"),
        ("AXIS = -1\nds.map(lambda x: x - tf.reduce_mean(x, AXIS))", "vectorised"),
        ("A = -1\ndef f(x, axis=A):\n    return tf.reduce_mean(x, axis)\nds.map(f)", "vectorised"),
        (
            "A = -1\ndef f(x, axis):\n    return tf.reduce_mean(x, axis)\nds.map(functools.partial(f, axis=A))",
            "vectorised",
        ),
        ("def make(axis):\n    return ds.map(lambda x: tf.reduce_mean(x, axis))\nmake(A)", "vectorised"),
    ],
)
def test_a_function_whose_axes_another_run_may_set_gets_no_batch_as_it_is(read, source, form):
    program, stage = read(source, "map")
    call = StageCall("map", site=Site("train.py", stage.file.start(stage.node)[0]), batch_form="as is")
    assert with_dormant_effects(Inspection(chain=Chain((call,))), program, seeded=False).calls[0].batch_form == form


def test_no_map_behind_a_branch_gets_a_batch(read):
    program, _ = read("ds = ds.map(lambda x: x[:8] if FLAG else x)\nds.map(lambda x: x)", "map")
    calls = tuple(StageCall("map", site=Site("train.py", line), batch_form="as is") for line in (2, 3))
    assert not with_dormant_effects(Inspection(chain=Chain(calls)), program, seeded=False).calls[1].batch_form


@pytest.mark.parametrize(
    ("stages", "is_full"),
    [
        ("shuffle(len(files))", True),
        ("shuffle(buffer_size=x.shape[0])", True),
        ("shuffle(64)", False),
        ("shuffle(args.buffer)", False),
        ("shuffle(len(files) // args.parts)", False),
        ("repeat(args.passes).shuffle(len(files))", False),
    ],
)
def test_a_shuffle_is_replaced_only_if_its_buffer_is_written_as_the_size_of_the_data(read, stages, is_full):
    program, fit = read(f"fit(tf.data.Dataset.range(9).{stages})", "fit")
    with contextlib.nullcontext() if is_full else pytest.raises(Unpatchable, match="may be smaller"):
        observed = Observed(fit.file.nodes(cst.Call), shuffled=True)
        require_same_in_every_run(Values(program), fit.at(fit.node.args[0].value), observed)


@pytest.mark.parametrize(("ending", "limits"), [("m.save('a')", (10,)), ("", ())])
def test_a_file_that_only_loads_a_model_counts_if_the_job_saves_one(read, ending, limits):
    score = "tf.keras.models.load_model('a').evaluate(ds, steps=10)"
    program, _ = read(f"m.compile()\n{ending}", "compile", score=score)
    assert keras_use(program, Site("train.py", 2)).step_limits == limits


@pytest.mark.parametrize(
    ("mention", "imports"),
    [
        ("if FLAG: import train", True),
        ("exec('import train')", True),
        ("runpy.run_path(\n'train.py')", True),
        ("EXAMPLE = 'import train'", False),
        ("# import train", False),
    ],
)
def test_only_a_file_that_really_imports_the_job_is_read(read, mention, imports):
    program, _ = read("m.compile()", "compile", other=mention)
    assert len(program.texts()) == 1 + imports


def test_the_code_that_is_parsed_is_limited(read):
    program, _ = read("m.compile()", "compile", large=f"x = '{'x' * 600_000}'", more="")
    program.file(program.path("large.py"))
    with pytest.raises(Unpatchable, match="over 600,000 characters"):
        program.file(program.path("more.py"))


@pytest.mark.parametrize(("head", "order"), [(0, "fixed"), (1, None)])
def test_a_buffer_of_one_element_counts_as_a_shuffle(read, head, order):
    program, _ = read("ds.shuffle(BUFFER)", "shuffle")
    chain = Chain(
        (StageCall("shuffle", site=Site("train.py", 2), source="train.py:2", count=1),), head, head_order="fixed"
    )
    corrected = with_dormant_effects(Inspection(chain=chain), program, seeded=False)
    assert (corrected.calls[0].reshuffles, corrected.head_order) == (True, order)


def test_a_folder_with_too_many_files_to_find_all_callers_gets_no_patch(tmp_path):
    for number in range(2001):
        (tmp_path / f"{number}.py").touch()
    with pytest.raises(Unpatchable, match="too many to find all callers"):
        Program(tmp_path).texts()
