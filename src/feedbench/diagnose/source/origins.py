"""Follows a dataset back through the source, to find all that any run of the program may put before a new cache."""

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import libcst as cst

from feedbench.diagnose.source.source_file import Unpatchable, code_of
from feedbench.diagnose.source.traits import traits_of
from feedbench.diagnose.source.values import GROWING, Code, Unknown, Values, last_name

_WITH_A_FUNCTION = {"map", "filter", "interleave", "flat_map"}
_BY_POSITION = {"take", "skip", "shard", "batch", "padded_batch", "ragged_batch", "rebatch", "enumerate", "window"}
_NEUTRAL = {"cache", "prefetch", "with_options", "unbatch", "concatenate", "ignore_errors"}
_OTHER_STAGES = {"shuffle", "repeat", "apply", "scan", "take_while", "rejection_resample", "snapshot", "unique"}
_STAGES = {*_WITH_A_FUNCTION, *_BY_POSITION, *_NEUTRAL, *_OTHER_STAGES, "bucket_by_sequence_length", "group_by_window"}
_KEEP_SHAPES = {"shuffle", "repeat", "take", "skip", "shard", "filter", "cache", "prefetch", "with_options"}
_READERS = {"TFRecordDataset", "TextLineDataset", "FixedLengthRecordDataset"}
_OF_VALUES = {"from_tensor_slices", "from_tensors", "range"}
"""Any other call of a library may be given a dataset."""
_FIXED_SOURCES = {*_READERS, *_OF_VALUES}
_DECIDING = {"shuffle", "shuffle_files", "reshuffle_each_iteration", "num_epochs", "augment", "training", "is_training"}
"""Another value of such an argument may make each pass differ."""
_SIZE_OF_THE_DATA = re.compile(r"len\([\w.]+\)|[\w.]+\.(cardinality\(\)|shape\[0\]|UNKNOWN_CARDINALITY)")
_ADD_ELEMENTS = {"repeat", "flat_map", "interleave", "unbatch", "concatenate"}
_SHUFFLE_BY_DEFAULT = re.compile(r"list_files|\w+_from_directory|make_(csv|batched_features|tf_record)_dataset")
_BY_PLACE = {("list_files", 1): "shuffle", ("shuffle", 2): "reshuffle_each_iteration", ("batch", 1): "drop_remainder"}


@dataclass(frozen=True)
class Observed:
    """What the measured run has shown about the stages before the cache."""

    calls: Collection[cst.Call] = ()
    """Their behaviour is known, with that of their branches."""
    shuffled: bool = False
    """Whether the data reaches the cache in a new order in each pass."""
    python: bool = False
    order_matters: bool = True
    """If so, and the data is shuffled, the patch shuffles it again behind the cache."""
    any_buffer: bool = False
    """Whether the fix is unsafe already, since it assumes that a full shuffle may replace a partial one."""


def require_same_in_every_run(values: Values, dataset: Code, observed: Observed) -> None:
    """Raises Unpatchable if the program, with other arguments, could make a cache of the dataset freeze something."""
    origins = _Origins(values)
    try:
        origins.follow(dataset, joined=False)
    except (Unknown, RecursionError):
        raise Unpatchable(f"the source does not show where the dataset at {dataset.place} comes from") from None
    is_shuffled = observed.shuffled or any(_name(stage) == "shuffle" for stage in origins.stages)
    for call in (*origins.stages, *origins.sources, *origins.joined):
        assert isinstance(call.node, cst.Call)
        shuffles = bool(_SHUFFLE_BY_DEFAULT.fullmatch(_name(call)))
        for place, argument in enumerate(call.node.args):
            name = argument.keyword.value if argument.keyword else _BY_PLACE.get((_name(call), place), "")
            shuffles = bool(values.test(call.at(argument.value))) if name in ("shuffle", "shuffle_files") else shuffles
            if argument.star and call in origins.sources and _name(call) not in _FIXED_SOURCES:
                raise Unpatchable(f"{_name(call)} at {call.place} takes arguments from * or **, which may shuffle it")
            is_deciding = name in _DECIDING or (name == "drop_remainder" and is_shuffled)
            if is_deciding and values.test(call.at(argument.value)) is None:
                raise Unpatchable(f"{name} at {call.place} may differ in another run, and a cache could freeze that")
        if shuffles and observed.order_matters and not observed.shuffled:  # This run had only one file, or one batch.
            raise Unpatchable(f"{_name(call)} at {call.place} shuffles more data, and a cache would freeze that order")
    sources = {each.node: each for each in origins.sources}
    if len(sources) > 1 and (other := next((s for s in sources.values() if _name(s) not in _FIXED_SOURCES), None)):
        raise Unpatchable(f"the data comes from {other.place} only under a condition, and a cache could freeze it")
    shuffled = observed.shuffled or (not observed.order_matters and any(_name(s) == "shuffle" for s in origins.stages))
    for place, stage in enumerate(origins.stages):
        if stage.node not in observed.calls and not _is_harmless(values, stage, observed, shuffled):
            raise Unpatchable(f"a cache could freeze what {_name(stage)} at {stage.place} does in another run")
        if _name(stage) == "shuffle" and observed.shuffled and observed.order_matters:
            if not values.runs(stage):
                raise Unpatchable(
                    f"the shuffle at {stage.place} runs only under a condition, and a new one would always"
                )
            if not observed.any_buffer:
                _require_a_full_buffer(stage, earlier=origins.stages[place + 1 :])


def require_no_other_stage(values: Values, dataset: Code, observed: Observed) -> None:
    """Raises Unpatchable if the program, with other arguments, could give the dataset's elements other shapes."""
    origins = _Origins(values)
    with contextlib.suppress(Unknown, RecursionError):  # What a caller passes is known only as it ran.
        origins.follow(dataset, joined=False)
    others = (each for each in origins.stages if each.node not in observed.calls and _name(each) not in _KEEP_SHAPES)
    optional = [each for each in others if not values.runs(each)]
    if choice := optional or list({each.node: each for each in origins.sources}.values())[1:]:
        raise Unpatchable(f"in another run, {_name(choice[0])} at {choice[0].place} may give examples of other shapes")


def _require_a_full_buffer(stage: Code, earlier: Sequence[Code]) -> None:
    """The patch shuffles all examples again behind the cache, in every run."""
    assert isinstance(stage.node, cst.Call)
    sizes = (code_of(each.value) for each in stage.node.args if not each.keyword or each.keyword.value == "buffer_size")
    if not _SIZE_OF_THE_DATA.fullmatch(next(sizes, "")) or any(_name(each) in _ADD_ELEMENTS for each in earlier):
        raise Unpatchable(f"in another run, the buffer of the shuffle at {stage.place} may be smaller than the data")


def _is_harmless(values: Values, stage: Code, observed: Observed, shuffled: bool) -> bool:
    name = _name(stage)
    if name in _WITH_A_FUNCTION:
        traits = traits_of(values, stage)
        return not (traits.random or traits.variable or traits.unknown or (traits.python and not observed.python))
    if name in _BY_POSITION:
        return not shuffled or ("batch" in name and not observed.order_matters)
    return name in _NEUTRAL or (name == "shuffle" and not observed.order_matters)


def _name(call: Code) -> str:
    return last_name(getattr(call.node, "func", call.node))


class _Origins:
    def __init__(self, values: Values) -> None:
        self.stages: list[Code] = []
        self.sources: list[Code] = []
        """The calls of libraries that the dataset may start from."""
        self.joined: list[Code] = []
        """The same for the arguments of those calls, which need not be datasets."""
        self._values = values
        self._seen: set[tuple[object, ...]] = set()

    def follow(self, code: Code, joined: bool) -> None:
        """Raises Unknown."""
        node = code.node
        if code.key in self._seen:
            return
        self._seen.add(code.key)
        if isinstance(node, cst.Call):
            self._follow_call(code, node, joined)
        elif isinstance(node, cst.IfExp):
            test = self._values.test(code.at(node.test))
            self._follow_all(
                [code.at(each) for each, t in ((node.body, 1), (node.orelse, 0)) if test in (None, t)], joined
            )
        elif isinstance(node, cst.Subscript):
            self.follow(replace(code, node=node.value, picks=(*code.picks, self._subscript(code, node))), joined)
        elif isinstance(node, cst.Tuple | cst.List | cst.Dict | cst.DictComp | cst.ListComp | cst.GeneratorExp):
            self._follow_all(self._items(code, node), joined)
        elif isinstance(node, cst.Name | cst.Attribute):
            definitions = self._values.known_definitions(code)
            if not definitions and not joined:
                raise Unknown
            self._follow_all([*definitions, *(self._assigned_items(code) if code.picks else [])], joined)
        elif not joined:
            raise Unknown
        else:
            self._follow_all([code.at(child) for child in node.children], joined)

    def _follow_all(self, codes: list[Code], joined: bool) -> None:
        for each in codes:
            self.follow(each, joined)

    def _follow_call(self, code: Code, call: cst.Call, joined: bool) -> None:
        name, plain = last_name(call.func), replace(code, picks=())
        arguments = [plain.at(each.value) for each in call.args if not each.keyword]
        callee = plain.at(call.func)
        if isinstance(call.func, cst.Attribute) and name in _STAGES and not self._values.library_of(callee):
            self.stages.append(plain)
            self.follow(plain.at(call.func.value), joined)
            self._follow_all(arguments if name == "concatenate" else [], joined=True)
        elif functions := self._values.definitions(callee):
            for function in functions:
                if isinstance(function.node, cst.FunctionDef):
                    self._follow_all(self._values.results(self._values.entered(function, code)), joined)
                elif not joined:
                    raise Unknown
        else:
            (self.joined if joined else self.sources).append(plain)
            given = [plain.at(each.value) for each in call.args]
            self._follow_all([] if name in _OF_VALUES else given, joined=True)

    @staticmethod
    def _assigned_items(container: Code) -> list[Code]:
        """What the file puts into a dict or a list after making it."""
        file, name = container.file, container.node
        for call in file.nodes(cst.Call):
            if (
                isinstance(call.func, cst.Attribute)
                and call.func.value.deep_equals(name)
                and last_name(call.func) in GROWING
            ):
                raise Unknown
        return [
            Code(file, statement.value, container.bound, container.picks[:-1])
            for statement in file.nodes(cst.Assign)
            if any(
                isinstance(each.target, cst.Subscript) and each.target.value.deep_equals(name)
                for each in statement.targets
            )
        ]

    def _subscript(self, code: Code, node: cst.Subscript) -> object:
        try:
            index = node.slice[0].slice
            return self._values.constant(code.at(index.value)) if isinstance(index, cst.Index) else Unknown
        except Unknown:
            return Unknown

    def _items(self, code: Code, node: cst.BaseExpression) -> list[Code]:
        """Those that the next subscript may pick."""
        pick, rest = (code.picks[-1], replace(code, picks=code.picks[:-1])) if code.picks else (Unknown, code)
        if isinstance(node, cst.DictComp):
            target = node.for_in.target
            if pick is not Unknown and node.key.deep_equals(target):
                rest = replace(rest, bound={**rest.bound, target: self._literal(code, pick)})
            return [rest.at(node.value)]
        if isinstance(node, cst.ListComp | cst.GeneratorExp):
            return [rest.at(node.elt)]
        assert isinstance(node, cst.Tuple | cst.List | cst.Dict)
        if not node.elements:  # It is filled elsewhere.
            raise Unknown
        items = [rest.at(each.value) for each in node.elements]
        keys = [
            getattr(getattr(each, "key", None), "evaluated_value", place) for place, each in enumerate(node.elements)
        ]
        return [item for item, key in zip(items, keys, strict=True) if key == pick] or items

    @staticmethod
    def _literal(code: Code, value: object) -> Code:
        return Code(code.file, cst.parse_expression(repr(value)))
