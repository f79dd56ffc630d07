"""What `get_ipython()` gives a notebook: shell commands, and the magics that change what later cells see."""

import contextlib
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

_FIELD = re.compile(r"\$\$|\{\{|\}\}|\{([^{}]+)\}|\$(\w[\w.]*)")


class Shell:
    def __init__(self, variables: dict[str, Any]) -> None:
        self.user_ns = variables

    def system(self, command: str) -> None:
        """As in Jupyter, a command that fails does not end the notebook."""
        sys.stdout.flush()
        subprocess.run(["bash", "-c", self._expanded(command)], check=False)

    def getoutput(self, command: str) -> list[str]:
        words = ["bash", "-c", self._expanded(command)]
        return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout.splitlines()

    def run_line_magic(self, name: str, line: str = "") -> None:
        line = self._expanded(line).strip()
        if name == "cd":
            with contextlib.suppress(OSError):
                os.chdir(Path(line.removeprefix("-q ").strip("'\"") or "~").expanduser())
        elif name in ("env", "set_env") and (setting := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", line)):
            os.environ[setting[1]] = setting[2]
        elif name == "run":
            words, before = shlex.split(line.removeprefix("-i ")), sys.argv
            sys.argv = words
            try:
                defined = runpy.run_path(words[0], self.user_ns if line.startswith("-i ") else None, "__main__")
            finally:
                sys.argv = before
            self.user_ns.update({name: value for name, value in defined.items() if not name.startswith("__")})

    def run_cell_magic(self, name: str, line: str, cell: str) -> None:
        if name != "writefile":
            subprocess.run([name], input=cell, text=True, check=True)
            return
        *options, file = shlex.split(self._expanded(line))
        with Path(file).expanduser().open("a" if {"-a", "--append"} & {*options} else "w", encoding="utf-8") as stream:
            stream.write(cell)

    def _expanded(self, text: str) -> str:
        """`{expression}` and `$name` stand for values. If any is unknown, IPython leaves the whole text as it is."""
        variables = {**self.user_ns, **sys._getframe(2).f_locals}

        def value(field: re.Match[str]) -> str:
            return str(eval(field[1] or field[2], variables)) if field[1] or field[2] else field[0][0]

        with contextlib.suppress(Exception):
            return _FIELD.sub(value, text)
        return text
