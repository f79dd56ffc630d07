"""Parses the text of a side, without starting a process."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from feedbench.model.errors import FeedbenchError

TENSORFLOW_NAMES = frozenset(
    {"tensorflow", "tensorflow-cpu", "tensorflow-rocm", "intel-tensorflow", "tf-nightly", "tf-nightly-cpu"}
)

_MINOR = re.compile(r"[0-9]{1,4}\.[0-9]{1,4}")
_VERSION = re.compile(_MINOR.pattern + r"(\.[0-9]{1,4}((a|b|rc|\.post|\.dev)[0-9]{1,8})?)?")
_KINDS = (
    'A side is a TensorFlow version (2.15), requirements ("2.16 keras==3.3.3"), the path of a Python, '
    "git:REF or env:NAME=VALUE."
)


@dataclass(frozen=True)
class Packages:
    specifier: str
    """The acceptable TensorFlow versions, such as `==2.15.*`."""
    distribution: str | None = None
    """The package name with its extras. With None, the machine decides between the CPU and CUDA builds."""
    others: tuple[str, ...] = ()


@dataclass(frozen=True)
class Interpreter:
    path: str


@dataclass(frozen=True)
class Revision:
    ref: str


@dataclass(frozen=True)
class Variable:
    name: str
    value: str


SideRequest = Packages | Interpreter | Revision | Variable


def parse(text: str, cwd: Path) -> SideRequest:
    if not text.strip() or text.lstrip().startswith("-") or "\0" in text:
        raise FeedbenchError(f"{text!r} is not a side. {_KINDS}")
    if text.startswith("git:"):
        return _revision(text)
    if text.startswith("env:"):
        return _variable(text)
    path = Path(cwd, os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises for an unknown user.
    # A folder that happens to be called 2.15 or tensorflow does not change what those words mean.
    if is_version(text) or canonicalize_name(text) in TENSORFLOW_NAMES:
        return _packages(text)
    if os.path.lexists(path) or text.startswith("~") or (os.sep in text and "@" not in text):
        return _interpreter(text, path)
    return _packages(text)


def is_version(text: str) -> bool:
    return _VERSION.fullmatch(text) is not None


def version_specifier(version: str) -> str:
    """A minor version stands for all its patches, of which an installer takes the newest."""
    return f"=={version}.*" if _MINOR.fullmatch(version) else f"=={version}"


def requirement_name(line: str) -> str | None:
    """The normalised name that a line of requirements asks for; None for an option, a path or a bare URL."""
    match = re.match(r"([A-Za-z0-9][\w.-]*)\s*($|[\[(<>=!~;@\s])", line)
    return canonicalize_name(match[1]) if match else None


def _revision(text: str) -> Revision:
    ref = text.removeprefix("git:")
    if not ref.strip() or ref.startswith("-"):
        raise FeedbenchError(f"{text!r} names no commit. Give a branch, a tag or a hash, as in git:main or git:HEAD~3.")
    return Revision(ref)


def _variable(text: str) -> Variable:
    match = re.fullmatch(r"env:([A-Za-z_][A-Za-z0-9_]*)=(.*)", text, re.DOTALL)
    if not match:
        raise FeedbenchError(f"{text!r} sets no variable. Write env:NAME=VALUE, as in env:TF_ENABLE_ONEDNN_OPTS=0.")
    return Variable(match[1], match[2])


def _interpreter(text: str, path: Path) -> Interpreter:
    # Do not resolve links: a virtual environment's Python is a link, and its target does not see the packages.
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a name that is too long.
        raise FeedbenchError(f"there is no Python at {text}. {_KINDS}")
    python = path / "bin" / "python" if path.is_dir() else path
    if not (python.is_file() and os.access(python, os.X_OK)):
        raise FeedbenchError(f"{text} is neither a Python nor a virtual environment with bin/python. {_KINDS}")
    return Interpreter(str(python.absolute()))


def _packages(text: str) -> Packages:
    tensorflows: list[tuple[str, str | None]] = []
    others: list[str] = []
    for word in re.sub(r"\s*([<>=!~]=|[<>,@])\s*", r"\1", text).split():
        if is_version(word):
            tensorflows.append((version_specifier(word), None))
            continue
        try:
            requirement = Requirement(word)
        except InvalidRequirement:
            raise FeedbenchError(f"{word!r} is neither a version nor a requirement. {_KINDS}") from None
        requirement.name = canonicalize_name(requirement.name)
        if requirement.name not in TENSORFLOW_NAMES:
            others.append(str(requirement))
        elif requirement.url or requirement.marker:
            raise FeedbenchError(
                f"{word!r} has a URL or a marker. Install that TensorFlow yourself, and give the path of its Python."
            )
        else:
            extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
            tensorflows.append((str(requirement.specifier), requirement.name + extras))
    if not tensorflows:
        raise FeedbenchError(f"{text!r} names no TensorFlow version. {_KINDS}")
    if len(tensorflows) > 1:
        raise FeedbenchError(f"{text!r} names TensorFlow more than once. Give each version as a side of its own.")
    return Packages(*tensorflows[0], others=tuple(sorted(set(others))))
