"""Collects the values of a job's arguments and environment that may be secret, in each form that a message may have."""

import base64
import contextlib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, quote_plus, unquote

from feedbench.model.findings import FINDINGS
from feedbench.model.metrics import METRICS
from feedbench.model.pipeline import LOOPS, Pipeline, Script
from feedbench.store.secret_shapes import is_secret_name, secret_spans

SHORTEST = 4
"""A shorter value is hidden only if its name says that it is secret."""
LONG = 8
"""A value of this length is not taken for a chance match."""

_SYSTEM_VARIABLE = re.compile(
    r"_|HOME|(OLD)?PWD|(LD_LIBRARY_|PYTHON)?PATH|TMPDIR|SHELL|TERM|LANG|LC_[A-Z]+|VIRTUAL_ENV|PYTEST_(?!ADDOPTS)\w+"
)
_SETTING = re.compile(
    r"(TF(?!_VAR)|XLA|KERAS|CUDA|NVIDIA|OMP|KMP|MKL|GITHUB|RUNNER|FEEDBENCH)_\w+"
    r"|CI_(COMMIT|MERGE_REQUEST|PROJECT|JOB|PIPELINE|SERVER|RUNNER)_\w+"
)
"""Variables of libraries and CI systems. Only a name or a look such as that of GITHUB_TOKEN makes them secret."""
_OPTION = re.compile(r"--[A-Za-z][A-Za-z._-]*\d{0,2}|-[A-Za-z]")
_SWITCH = re.compile(r"(?i:true|false|none|null|yes|no|on|off)|[-+]?\d{0,3}|..")
_SHORT_NUMBER = re.compile(r"[-+v]?\d{1,5}(\.\d{1,8}){0,2}(e[-+]?\d{1,3})?")
_COMMON_WORDS = frozenset(
    (
        *METRICS,
        *FINDINGS,
        *LOOPS,
        *("tensorflow", "keras", "numpy", "python", "python3", "pytest", "feedbench", "benchmark", "baseline"),
        *("train", "training", "test", "tests", "eval", "validation", "model", "data", "dataset", "input", "epoch"),
        *("batch", "cache", "shuffle", "prefetch", "repeat", "interleave", "generator", "images", "auto", "default"),
        *("float16", "bfloat16", "float32", "float64", "uint8", "int32", "int64", "error", "warning", "file", "main"),
    )
)
"""Hiding these would make messages unreadable, and the words around the gap would give them away."""
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)=("[^"]*"|'[^']*'|[^\s&;,]+)""")
_PASSWORD = re.compile(r"(?:://|^)[^\s/@:]*:(?!//)(\S+)@")
_SEPARATORS = re.compile(r"""[\s,;:=&?@/"']+""")


@dataclass(frozen=True)
class Secrets:
    likely: tuple[str, ...] = ()
    """Secret by their name, look or origin. They are also kept out of ids and code."""
    possible: tuple[str, ...] = ()
    """All other values that are not plainly harmless. They are kept out of messages."""

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(_distinct((*self.likely, *other.likely)), _distinct((*self.possible, *other.possible)))


class _Collector:
    def __init__(self) -> None:
        self.likely: set[str] = set()
        self.possible: set[str] = set()

    def add(self, name: str, value: object) -> None:
        """Adds the leaves of a JSON value."""
        if isinstance(value, Mapping):
            for key, item in value.items():
                self.add(f"{name} {key}", item)
        elif isinstance(value, list | tuple):
            for item in value:
                self.add(name, item)
        elif isinstance(value, str | int | float):
            self._add_text(name, str(value).strip())

    def _add_text(self, name: str, text: str) -> None:
        self._keep(name, text)
        if text.startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                return self.add(name, json.loads(text))
        self.likely.update(text[start:end] for start, end in secret_spans(text))
        for line in text.splitlines():
            self._keep(name, line.strip())
        for key, value in _ASSIGNMENT.findall(text):
            self._keep(key, value.strip("\"'"))
        for password in _PASSWORD.findall(text):
            self._keep("password", password)
        for part in _SEPARATORS.split(text):
            if len(part) >= LONG and not _OPTION.fullmatch(part):
                self._keep("", part)
        return None

    def _keep(self, name: str, text: str) -> None:
        if _SWITCH.fullmatch(text):
            return
        if is_secret_name(name):
            self.likely.add(text)
        elif not is_harmless(text):
            self.possible.add(text)

    def secrets(self) -> Secrets:
        return Secrets(
            *(_distinct(form for text in texts for form in _forms(text)) for texts in (self.likely, self.possible))
        )


def is_harmless(text: str) -> bool:
    return len(text) < SHORTEST or text.lower() in _COMMON_WORDS or _SHORT_NUMBER.fullmatch(text) is not None


def secrets_of_job(pipeline: Pipeline) -> Secrets:
    script = pipeline.script or Script("")
    arguments = secrets_of_arguments((*script.args, *script.command[1:])) | secrets_of_environment(
        dict(script.variables)
    )
    return arguments | secrets_of_params(pipeline.params) | secrets_of_params(pipeline.model_params)


def secrets_of_params(params: Mapping[str, object]) -> Secrets:
    found = _Collector()
    found.add("", params)
    return found.secrets()


def secrets_of_arguments(words: Sequence[str]) -> Secrets:
    found = _Collector()
    for before, word in zip(("", *words), words, strict=False):
        option, _, value = word.partition("=")
        if _OPTION.fullmatch(option):
            found.add(option, value)
            continue
        found.add(before if before.startswith("-") and "=" not in before else "", word)
        if re.match(r"-[A-Za-z]", word):  # As in -pVALUE.
            found.add("", word[2:])
    return found.secrets()


def secrets_of_environment(variables: Mapping[str, str]) -> Secrets:
    found, settings = _Collector(), _Collector()
    for name, value in variables.items():
        if _SETTING.fullmatch(name):
            settings.add(name, value)
        elif not _SYSTEM_VARIABLE.fullmatch(name):
            found.add(name, value)
            # The environment is the usual place for a secret, whatever its name.
            if len(value) >= LONG and value in found.possible and not value.startswith("/"):
                found.likely.add(value)
    found.likely |= settings.likely
    return found.secrets()


def _forms(text: str) -> Iterator[str]:
    data = text.encode(errors="backslashreplace")
    escaped = (repr(text)[1:-1], ascii(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1], repr(f'"{text}')[2:-1])
    yield from (text, *escaped, *(repr(form)[1:-1] for form in escaped), json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (quote(data), quote(data, safe=""), quote_plus(data), shlex.quote(text).strip("'") or text)
    yield text.encode("unicode_escape").decode()  # As in pytest's ids.
    if len(decoded := unquote(text)) >= SHORTEST:
        yield decoded
    if len(text) >= LONG:
        yield from (text.upper(), text.lower())
        yield base64.b64encode(data).decode().rstrip("=")


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(texts)))
