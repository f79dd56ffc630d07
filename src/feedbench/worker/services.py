"""Keeps a measurement from being reported to experiment trackers and other services."""

import functools
import http.client
import os
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PACKAGES = {
    "aim", "clearml", "comet_ml", "dagshub", "dvclive", "huggingface_hub", "mlflow", "neptune", "nni", "optuna",
    "optuna_integration", "polyaxon", "ray", "swanlab", "neptune_tensorflow_keras", "wandb",
}  # fmt: skip
_CLASSES = {"RemoteMonitor": "a server", "PushToHubCallback": "the Hugging Face Hub"}


class Offline(BaseException):
    """Not an Exception, so that the code that wanted the network neither retries nor hides it."""


class _ThreadState(threading.local):
    offline = False


_thread = _ThreadState()


def turn_off_trackers() -> None:
    """Uses each tracker's own switch, which also covers calls in the set-up and in a loop."""
    os.environ.update(WANDB_MODE="disabled", NEPTUNE_MODE="debug", CLEARML_OFFLINE_MODE="1", COMET_START_ONLINE="0")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(tempfile.gettempdir(), 'mlflow.db')}"


def service_of(callback: Any) -> str | None:
    for kind in type(callback).__mro__:
        package = kind.__module__.partition(".")[0]
        if service := package if package in _PACKAGES else _CLASSES.get(kind.__name__):
            return service
    return None


def call_offline(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
    """Raises Offline if `function` opens a connection or sends an HTTP request from this thread."""
    _watch_network()
    _thread.offline = True
    try:
        function(*arguments, **keywords)
    finally:
        _thread.offline = False


@functools.cache
def _watch_network() -> None:
    def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if _thread.offline and not (arguments and getattr(arguments[0], "family", None) == socket.AF_UNIX):
                raise Offline
            return function(*arguments, **keywords)

        return call

    uses = [(socket, "getaddrinfo"), (http.client.HTTPConnection, "putrequest")]
    for owner, name in (*uses, *((socket.socket, name) for name in ("connect", "connect_ex", "sendto"))):
        setattr(owner, name, guarded(getattr(owner, name)))
