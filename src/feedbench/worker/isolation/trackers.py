"""Keeps a measurement from being reported to experiment trackers, even where the job may use the network."""

import os
from pathlib import Path
from typing import Any

_PACKAGES = {
    "aim", "clearml", "comet_ml", "dagshub", "huggingface_hub", "mlflow", "neptune", "nni", "optuna",
    "optuna_integration", "polyaxon", "ray", "swanlab", "neptune_tensorflow_keras", "wandb",
}  # fmt: skip
_CLASSES = {"RemoteMonitor": "a server", "PushToHubCallback": "the Hugging Face Hub"}


def turn_off(folder: str) -> None:
    """Uses each tracker's own switch, which also covers calls in the set-up and in a loop."""
    os.environ.update(WANDB_MODE="disabled", NEPTUNE_MODE="debug", CLEARML_OFFLINE_MODE="1", COMET_START_ONLINE="0")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{Path(folder, 'mlflow.db')}"


def service_of(callback: Any) -> str | None:
    """The service that a library's callback exists to report to."""
    for kind in type(callback).__mro__:
        package = kind.__module__.partition(".")[0]
        if service := package if package in _PACKAGES else _CLASSES.get(kind.__name__):
            return service
    return None
