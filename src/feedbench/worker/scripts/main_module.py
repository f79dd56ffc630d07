"""A script or a notebook as the module `__main__` of this process."""

import __future__

import ast
import contextlib
import linecache
import multiprocessing.spawn
import os
import signal
import sys
import tempfile
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from feedbench.model.errors import FeedbenchError
from feedbench.model.pipeline import Pipeline, Script
from feedbench.observer import patching
from feedbench.worker.isolation import isolated
from feedbench.worker.scripts import notebook
from feedbench.worker.targets import patched_files
from feedbench.worker.targets.functions import packages_of


class MainModule:
    def __init__(self, pipeline: Pipeline, script: Script) -> None:
        self._script, self._path = script, Path(script.file)
        self.module = self._main_module(pipeline)
        self._sources = self._parts()
        self.files = [name for name, _ in self._sources]
        """The script, or the cells of the notebook."""

    def run(self, stop_at_guard: Callable[[], bool], edit: Callable[[list[ast.stmt]], None] | None = None) -> None:
        """`stop_at_guard` is asked before `if __name__ == "__main__":`, and after each cell."""
        flags = 0
        for name, statements in self._pieces(self._sources):
            if edit:
                edit(statements)
            code = compile(ast.Module(statements, []), name, "exec", flags, dont_inherit=True)
            flags = code.co_flags & __future__.annotations.compiler_flag
            exec(code, vars(self.module))
            if stop_at_guard():
                break

    def _main_module(self, pipeline: Pipeline) -> types.ModuleType:
        module, folder = types.ModuleType("__main__"), self._path.parent
        if not self._path.is_file():
            raise FeedbenchError(f"there is no file {self._path} on this side. Check the target.")
        if pipeline.relocated and self._path.is_relative_to(pipeline.relocated[1]):  # Data may be untracked.
            folder = Path(pipeline.relocated[0], folder.relative_to(pipeline.relocated[1]))
        working = Path.cwd()
        os.chdir(folder if folder.is_dir() else self._path.parent)
        if self._path.suffix == ".ipynb":  # It stays in its folder, as in Jupyter.
            module.display = print  # type: ignore[attr-defined]
        else:
            module.__file__ = str(Path.cwd() / self._path.name)
            _show_to_children(Path(module.__file__), patched_files.content_of(self._path))
            os.chdir(working)
        root, packages = packages_of(self._path)
        module.__package__ = ".".join(packages) or None
        sys.path[:0] = [str(self._path.parent), *([str(root)] if packages else [])]
        sys.argv = [module.__dict__.get("__file__", self._path.name), *self._script.args]
        self._boot_module, sys.modules["__main__"] = sys.modules["__main__"], module
        os.environ["MPLBACKEND"] = "Agg"
        # Only the main thread may set a handler, and a handler that saves a checkpoint must not run.
        patching.wrap(signal, "signal", lambda _, number, handler: signal.getsignal(number))
        return module

    def _parts(self) -> list[tuple[str, str | bytes]]:
        if self._path.suffix != ".ipynb":
            return [(str(self._path), patched_files.content_of(self._path))]
        cells = notebook.cells_of(self._path, patched_files.content_of(self._path))
        for name, source in cells:
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        return list(cells)

    def _pieces(self, parts: Sequence[tuple[str, str | bytes]]) -> Iterator[tuple[str, list[ast.stmt]]]:
        for name, source in parts:
            statements = ast.parse(source, name).body
            guards = (
                place
                for place, each in enumerate(statements)
                if isinstance(each, ast.If) and "__main__" in ast.unparse(each.test)
            )
            guard = next(guards, len(statements))
            yield name, statements[:guard]
            yield name, statements[guard:]


def _show_to_children(file: Path, source: bytes) -> None:
    """A spawned process reads the script again, and must get the side's or the patched text and not the file's."""
    if file.is_file() and file.read_bytes() == source:
        return
    with contextlib.suppress(OSError):
        if isolated.is_private(str(file)):
            file.write_bytes(source)
            return
    (copy := Path(tempfile.mkdtemp(), file.name)).write_bytes(source)
    patching.wrap(
        multiprocessing.spawn,
        "get_preparation_data",
        lambda prepare, name: prepare(name) | {"init_main_from_path": str(copy)},
    )
