"""A pipeline as the chain of calls that built it, and recipes that build it in another way."""

from dataclasses import dataclass, field
from typing import Literal

from feedbench.model.stages import Effect, Site, StageCall

Order = Literal["fixed", "elements", "groups", "within batches"]
"""What is shuffled anew in each pass. The elements of a group, such as a file, keep their order."""
Place = Literal["input", "validation", "compile", "fit"]
Resident = Literal["", "as given", "batches", "examples"]
"""What is shuffled in each epoch on the device. Arrays are shuffled `as given` in the call of `fit`."""
Arguments = tuple[tuple[str, str], ...]
"""Parameter names with Python expressions."""

ORIGINAL = "ORIGINAL"
"""In an expression, this name stands for the argument that the user's call has."""
REGROUPING = ("padded_batch", "ragged_batch", "sparse_batch", "bucket_by_sequence_length")
SELECTING = ("filter", "shard", "take", "skip")
RESIDENT_FILE = "resident_data.py"
TOLERANCE = 1e-5
"""Floats count as the same within this share of the largest value in their column of the batch."""

VECTORISED = '''\
def vectorised(function):
    """Applies a function of one example to each example of a batch."""
    def of_batch(*batch):
        return tf.vectorized_map(lambda example: function(*example), batch, warn=False)
    return of_batch
'''


@dataclass(frozen=True)
class Chain:
    """The user's calls that lead from a source to the input. The source is whatever a library or a join has built."""

    calls: tuple[StageCall, ...] = ()
    head: int = 0
    """The number of leading calls that stay where they are. The last of them multiplies elements, or is not known."""
    head_order: Order | None = None
    """None if what leaves the head may differ from pass to pass, or does not end."""
    head_elements: int | None = None
    head_bytes: float | None = None
    """For each of them."""
    head_is_cached: bool = False
    head_runs_python: bool = False
    site: Site | None = None
    """Where the user's code makes the source."""
    reader: str = ""
    """The class of a source that reads several files, one after another."""
    sequence_class: str = ""
    sequence: Effect | None = None
    """What reading a batch does, if the input is a `PyDataset` that could have workers and has none."""
    free_disk_bytes: int = 0

    @property
    def unchanged(self) -> "Recipe":
        return Recipe(tuple(Step(call.kind, index) for index, call in enumerate(self.calls)))


@dataclass(frozen=True)
class Step:
    method: str
    origin: int | None = None
    """The index of the user's call whose arguments it keeps. None for a new stage."""
    arguments: Arguments = ()
    """They are added, or replace the user's."""


@dataclass(frozen=True)
class Recipe:
    steps: tuple[Step, ...] = ()
    reader: Arguments = ()
    """For the class that reads the files."""
    wrapper: str = ""
    """A function that the source is passed through."""
    compile: Arguments = ()
    helpers: tuple[str, ...] = ()
    """The definitions of the functions that the expressions use."""
    validation: Literal["", "pure", "python"] = ""
    """If given, the validation data is cached. It says what makes that data."""
    resident: Resident = ""
    """If given, `fit` trains from a copy of the data on the device."""
    remarks: tuple[tuple[Place, str], ...] = field(default=(), compare=False)
    """Comments for the patch."""

    @property
    def uses_xla(self) -> bool:
        return "jit_compile" in dict(self.compile)

    @property
    def model_lines(self) -> str:
        """The code for the parts that do not concern the training data."""
        of_validation = "validation_data = validation_data.cache()\n" if self.validation else ""
        return of_validation + "".join(f"model.{name} = {code}\n" for name, code in self.compile)


@dataclass(frozen=True)
class Proof:
    """The outcome of comparing a recipe's data with the original's."""

    examples: int = 0
    whole: bool = False
    """Whether these are all the examples of a pass."""
    random: bool = False
    """Whether some columns are random, so that only their statistics could be compared."""
    problem: str | None = None


@dataclass(frozen=True)
class ValidationData:
    """A validation set that gave the same examples in two whole passes."""

    bytes: float
    examples: int
    python: bool
