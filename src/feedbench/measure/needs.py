"""Checks that an environment has what a case requires."""

from collections.abc import Collection

from feedbench.measure.gpu_watch import why_no_gpu
from feedbench.model.reading import Unavailable
from feedbench.model.runs import Case
from feedbench.process.protocol import EnvironmentInfo

INSTALL_DALI = "python -m feedbench.install_dali"


def missing_requirements(needs: Collection[str], description: EnvironmentInfo) -> dict[str, str]:
    """Maps each unmet requirement to a message that says how to meet it."""
    missing = {}
    if "gpu" in needs and not description.gpus:
        missing["gpu"] = f"needs an NVIDIA GPU ({why_no_gpu(description).reason})"
    if "dali" in needs and "dali" not in description.environment:
        missing["dali"] = f"needs DALI and its TensorFlow plugin (`{INSTALL_DALI}` installs both)"
    return missing


def lacking_gpu_readings(case: Case) -> str | None:
    for name in ("h2d_bytes", "gpu_util_percent"):
        if isinstance(reading := case.readings.get(name), Unavailable):
            return f"GPU metrics are required, but {name} is absent: {reading.reason}"
    return None
