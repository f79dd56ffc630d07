"""What any run of the program may ask of Keras, and do between its epochs, as far as a fix depends on it."""

import ast
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import libcst as cst

from feedbench.diagnose.source.callback_sources import unread_callback
from feedbench.diagnose.source.file_writes import written_during_training
from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.diagnose.source.values import Code, Values, last_name
from feedbench.model.pipeline import KERAS_LOOPS
from feedbench.model.stages import Site

_STEP_LIMITS = ("steps_per_epoch", "validation_steps")
"""A library such as KerasTuner passes these on to `fit`."""
_MOST_BY_PLACE = 3
"""The next argument of `predict` is `steps`."""
_LOOP = re.compile(rf"\.({'|'.join(KERAS_LOOPS)})\(")
_OPTIONS = ("steps_per_execution", "jit_compile")
_BY_BATCH = re.compile(
    r"""on_\w*batch_(?:begin|end)|TerminateOnNaN|SwapEMAWeights|make_train_function|profile_batch"""
    r"""|(?:save|update)_freq(?!\s*=\s*\\?["']epoch)"""
)
_LIKE_A_CALLBACK = re.compile(r"Callback$|[a-z]Logger$|Checkpoint$")
_HARMLESS = {"Callback", "LambdaCallback", "CSVLogger", "ProgbarLogger", "getLogger", "ModelCheckpoint", "Checkpoint"}
_SEEDING = re.compile(r"set_seed|set_random_seed|from_seed|seed_everything|enable_op_determinism|TF_DETERMINISTIC_OPS")


@dataclass(frozen=True)
class KerasUse:
    calls: int = 0
    """Of `fit`, `evaluate` and `predict`, and each validation. With none, the program that trains was not seen."""
    step_limits: tuple[int, ...] = ()
    """The literal values of `steps`, `steps_per_epoch` and `validation_steps`."""
    has_other_limits: bool = False
    by_batch: str = ""
    """A word of the source that suggests a callback which acts on single batches."""
    options: tuple[str, ...] = ()
    """The options of `compile` that the user has written."""
    seeded: bool = False
    writes: str = ""
    """A call that may write a data file between two epochs."""
    unseen_call: str = ""
    """A call of Keras, besides the measured one, that only some runs reach."""
    predicts: bool = False


def keras_use(
    program: Program, compile_site: Site | None, input_sites: Sequence[Site] = (), fit_site: Site | None = None
) -> KerasUse:
    """`input_sites` are where the input is built. Raises Unpatchable."""
    texts = program.texts()
    by_path = {}
    for path, text in texts.items():
        with contextlib.suppress(SyntaxError, ValueError, Unpatchable):  # Such a file cannot run either.
            by_path[path] = ast.parse(
                program.file(path).module.code if path.suffix == ".ipynb" else text.lstrip("\ufeff")
            )
    trees = list(by_path.values())
    with_the_input = program.around(program.path(site.file) for site in input_sites) or texts
    nodes = [node for tree in trees for node in ast.walk(tree)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    loops = [call for call in calls if isinstance(call.func, ast.Attribute) and call.func.attr in KERAS_LOOPS]
    limits = [each.value for call in loops for each in call.keywords if each.arg in (None, "steps")]
    limits += [each.value for call in calls for each in call.keywords if each.arg in _STEP_LIMITS]
    limits += [each for call in loops for each in call.args if isinstance(each, ast.Starred)]
    limits += [call for call in loops if len(call.args) > _MOST_BY_PLACE]
    # A limit may also reach a call through `partial(model.fit, ...)`.
    called = {call.func for call in loops}
    is_passed_on = any(
        isinstance(node, ast.Attribute) and node.attr in KERAS_LOOPS and node not in called for node in nodes
    )
    own_classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    names = {getattr(call.func, "attr", None) or getattr(call.func, "id", "") for call in calls}
    code = "\n".join(map(ast.unparse, trees))
    by_batch = [*_BY_BATCH.findall(code), *sorted(filter(_LIKE_A_CALLBACK.search, names - own_classes - _HARMLESS))]
    with_callbacks = (path for path, text in texts.items() if re.search(r"\bcallbacks\s*=", text))
    by_batch += filter(None, (unread_callback(Values(program), program.file(path)) for path in with_callbacks))
    return KerasUse(
        calls=len(loops)
        + bool(loops) * sum(name.endswith("_on_batch") for name in names)
        + sum(each.arg == "validation_data" for call in loops for each in call.keywords),
        step_limits=tuple(each.value for each in limits if isinstance(each, ast.Constant) and type(each.value) is int),
        has_other_limits=is_passed_on
        or "max_steps_per_epoch" in code.lower()
        or not all(isinstance(each, ast.Constant) for each in limits),
        by_batch=next(iter(by_batch), ""),
        options=_written_options(program, compile_site, code),
        unseen_call=_unseen_call(program, [path for path in by_path if _LOOP.search(texts[path])], fit_site),
        predicts="predict" in names,
        seeded=bool(_SEEDING.search(code)),
        writes=written_during_training([by_path[path] for path in with_the_input if path in by_path]),
    )


def _unseen_call(program: Program, paths: Sequence[Path], measured: Site | None) -> str:
    seen = program.file(program.path(measured.file)).calls_around(measured.file, measured.line) if measured else []
    for file in map(program.file, paths):
        calls = (call for call in file.nodes(cst.Call) if isinstance(call.func, cst.Attribute) and call not in seen)
        for call in (each for each in calls if last_name(each.func) in KERAS_LOOPS):
            if not Values(program).surely_runs(Code(file, call)):
                return f"{last_name(call.func)} at {file.place_of(call)}"
    return ""


def _written_options(program: Program, site: Site | None, code: str) -> tuple[str, ...]:
    """A dict of options may be built anywhere."""
    calls = program.file(program.path(site.file)).calls_around(site.file, site.line) if site else []
    arguments = [each for call in calls for each in call.args]
    keywords = {each.keyword.value for each in arguments if each.keyword}
    anywhere = not site or any(each.star == "**" for each in arguments)
    return tuple(name for name in _OPTIONS if name in keywords or (anywhere and name in code) or f".{name} = " in code)
