"""Finds code that may write a data file between two passes over the data, which a cache would then hide."""

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

_READERS = ("fit", "evaluate", "predict", "train_on_batch", "test_on_batch", "GradientTape", "as_numpy_iterator")
_TAKE_A_HOOK = ("LambdaCallback", "LearningRateScheduler", "Thread", "Process")
_WRITERS = re.compile(
    r"(?i)(.*\.)?(\w*(write|save|dump|export)\w*|to_?(file|csv|parquet|pickle|json|hdf)|copy(file|tree|2)|symlink\w*"
    r"|extractall|urlretrieve|rename|unlink)|(shutil|subprocess)\.\w+|os\.(replace|remove|system)|.*gfile\.copy"
)
_OPENERS = ("open", "GFile")
_OF_RESULTS = re.compile(
    r"(?<![a-z])(logs?|logfile|history|metrics?|loss(es)?|summary|savefig|stdout|stderr|tqdm)(?![a-z])"
)
_OF_A_MODEL = re.compile(r"(model|manager|checkpoint|ckpt)\w*\.(save|write|export)|save_(weights|model)|saved_model")
"""A call that matches one of these two writes no training data."""


def written_during_training(trees: Sequence[ast.AST]) -> str:
    """The name of the first such call. Functions are known by their names alone."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    functions: defaultdict[str, list[ast.AST]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            functions[node.name] += node.body

    fits = (node for node in nodes if isinstance(node, ast.Call) and _name_of(node.func) == "fit")
    datasets = {argument.id for call in fits for argument in call.args[:1] if isinstance(argument, ast.Name)}

    def reads(statement: ast.AST) -> bool:
        loops = (node for node in ast.walk(statement) if isinstance(node, ast.For | ast.comprehension))
        return any(_name_of(node) in datasets for loop in loops for node in ast.walk(loop.iter)) or any(
            _name_of(call.func) in _READERS for call in _calls_from([statement], functions)
        )

    roots = [each for name, body in functions.items() if name.startswith("on_") for each in body]
    for node in nodes:
        is_hook = isinstance(node, ast.Call) and _name_of(node.func) in _TAKE_A_HOOK
        if is_hook or (isinstance(node, ast.For | ast.While) and reads(node)):
            roots.append(node)
        elif isinstance(node, ast.Module | ast.FunctionDef | ast.If | ast.With):
            statements = [each for each in node.body if not isinstance(each, ast.FunctionDef | ast.ClassDef)]
            places = [place for place, statement in enumerate(statements) if reads(statement)]
            roots += (each for first, last in itertools.pairwise(places) for each in statements[first + 1 : last])
    return next((f"{_name_of(call.func)}()" for call in _calls_from(roots, functions) if _writes(call)), "")


def _calls_from(roots: Iterable[ast.AST], functions: dict[str, list[ast.AST]]) -> Iterator[ast.Call]:
    waiting, entered = list(roots), set[str]()
    while waiting:
        for node in ast.walk(waiting.pop()):
            if isinstance(node, ast.Call):
                yield node
            elif (name := _name_of(node)) in functions and name not in entered and name != "__init__":
                entered.add(name)
                waiting += functions[name]


def _writes(call: ast.Call) -> bool:
    if _OF_RESULTS.search(ast.unparse(call).lower()) or _OF_A_MODEL.search(ast.unparse(call.func)):
        return False
    if _name_of(call.func) in ("write", "writerow", "writelines"):  # The call that opens the file decides.
        return False
    if _name_of(call.func) not in _OPENERS:
        return bool(_WRITERS.fullmatch(ast.unparse(call.func)))
    arguments = (*call.args, *(keyword.value for keyword in call.keywords))
    return any(re.fullmatch(r"[wax][bt+]*|r[bt]?\+b?", str(getattr(each, "value", ""))) for each in arguments)


def _name_of(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
