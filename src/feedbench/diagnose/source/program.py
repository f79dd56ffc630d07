"""The user's files that may run together with the measured code."""

import ast
import contextlib
import functools
import itertools
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import libcst as cst

from feedbench.diagnose.source.source_file import SourceFile, Unpatchable, path_of
from feedbench.model.pipeline import CODE_SUFFIXES

_MOST_FILES = 2000
_MOST_CHARACTERS = 600_000
"""Of all files that are parsed. That many take about 20 s."""
_SAVES = re.compile("save|export|checkpoint|log_model|autolog|wandb|dump", re.IGNORECASE)


class Program:
    def __init__(self, folder: Path, loaded: Collection[str] = ()) -> None:
        """`loaded` are the user's files that the job has run or imported, with its script first."""
        self.folder = folder
        self._loaded = [self.path(each) for each in loaded]
        self._files: dict[Path, SourceFile] = {}

    @property
    def script(self) -> Path:
        """For a job that is a script."""
        return self._loaded[0]

    def path(self, file: str) -> Path:
        """`file` may be relative to the folder, and may name a cell."""
        return Path(os.path.normpath(self.folder / path_of(file)))

    def file(self, path: Path) -> SourceFile:
        """Raises Unpatchable."""
        if path not in self._files:
            if sum(len(each.text) for each in self._files.values()) > _MOST_CHARACTERS:
                raise Unpatchable(f"over {_MOST_CHARACTERS:,} characters of the project's code may concern the job")
            self._files[path] = SourceFile(path)
        return self._files[path]

    def texts(self) -> dict[Path, str]:
        """Of the job's files, of those that import one or load its saved model, and of all that any of these imports.

        The others may run with other arguments, or use the model later. Raises Unpatchable in a very large project.
        """
        return {path: _text_of(path) for path in dict.fromkeys((*self._related, *self._files))}

    def around(self, files: Iterable[Path]) -> list[Path]:
        """The files, those that import one of them, and all that any of these imports."""
        project, paths = self._project, list(dict.fromkeys(files))
        for path in paths:  # The list grows until no importer is left.
            paths += [other for other in project if _module_name(path) in project[other] and other not in paths]
        for path in paths:
            imported = _imports_in(_text_of(path))
            paths += [other for other in project if _module_name(other) in imported and other not in paths]
        return paths

    def is_loaded(self, file: SourceFile) -> bool:
        return file.path in self._loaded

    def has_module(self, name: str) -> bool:
        return any(_module_name(path) == name for path in (*self._loaded, *self._project))

    def files_with(self, name: str, first: SourceFile) -> Iterator[SourceFile]:
        """`first`, and then each other file in which the name occurs."""
        yield first
        word = re.compile(rf"\b{re.escape(name)}\b")
        yield from (self.file(path) for path, text in self.texts().items() if path != first.path and word.search(text))

    def uses_of(self, file: SourceFile, function: cst.FunctionDef) -> list[tuple[SourceFile, cst.BaseExpression]]:
        """The expressions that may name it. A method is known only by its name, and `__init__` by its class."""
        owner = next(
            (each for each in file.ancestors(function) if isinstance(each, cst.ClassDef | cst.FunctionDef)), None
        )
        is_method = isinstance(owner, cst.ClassDef) and function.name.value != "__init__"
        name = (owner if isinstance(owner, cst.ClassDef) and not is_method else function).name
        uses: dict[cst.BaseExpression, SourceFile] = {}
        for each in [file] if isinstance(owner, cst.FunctionDef) else self.files_with(name.value, file):
            is_here = each is file
            if is_method or not is_here:
                attributes = (node for node in each.nodes(cst.Attribute) if node.attr.value == name.value)
                uses |= {node: each for node in attributes if is_method or _is_of_module(node, file.path)}
            if not is_method and (is_here or _module_name(file.path) in _imports_in(each.text)):
                uses |= dict.fromkeys(each.reads_of(name if is_here else None, name.value), each)
        return [(each, node) for node, each in uses.items()]

    @functools.cached_property
    def _related(self) -> list[Path]:
        own = self.around([*self._loaded, *self._files])
        if not any(_SAVES.search(_text_of(path)) for path in own):
            return own
        return self.around([*own, *(path for path in self._project if "load_model" in _text_of(path))])

    @functools.cached_property
    def _project(self) -> dict[Path, set[str]]:
        """The modules that each file imports."""
        paths = list(itertools.islice(_code_files(self.folder), _MOST_FILES + 1))
        if len(paths) > _MOST_FILES:
            raise Unpatchable(f"the folder has over {_MOST_FILES:,} files of code, too many to find all callers")
        return {path: _imports_in(_text_of(path)) for path in paths}


def _text_of(path: Path) -> str:
    return path.read_text("utf-8", "replace") if os.access(path, os.R_OK) and path.is_file() else ""


@functools.lru_cache(maxsize=256)
def _imports_in(text: str) -> set[str]:
    """Every word of each statement that imports or runs a file, also in the JSON of a notebook."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if not text.lstrip().startswith("{"):  # An import in a string does not run.
            text = "\n".join(ast.unparse(node) for node in ast.walk(ast.parse(text)) if _runs_a_file(node))
    statements = re.findall(
        r"""(?:^|["';]|\\n)\s*((?:from\s+[\w.]+\s+)?import\s+(?:\([^)]*\)|[\w., *]+))""", text, re.M
    )
    statements += re.findall(r"(?:%run|run_path|run_module|import_module|exec\().*", text)
    return {word for statement in statements for word in re.findall(r"\w+", statement)} - {"from", "import", "as"}


def _runs_a_file(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        return name in ("run_path", "run_module", "import_module", "exec")
    return isinstance(node, ast.Import | ast.ImportFrom)


def _module_name(path: Path) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem


def _is_of_module(attribute: cst.Attribute, path: Path) -> bool:
    """An alias cannot be told from another object, so any plain name counts."""
    owner = attribute.value
    return isinstance(owner, cst.Name) or (isinstance(owner, cst.Attribute) and owner.attr.value == _module_name(path))


def _code_files(project: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(project):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [] if is_environment else [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in files if name.endswith(CODE_SUFFIXES))
