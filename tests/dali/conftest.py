import importlib.metadata
import sys

import pytest

from feedbench.measure.runner import INSTALL_DALI
from feedbench.model.side import Side


@pytest.fixture(scope="package", autouse=True)
def side():
    """Asks this Python, not feedbench, so that a failure to find DALI cannot pass for its absence."""
    if not any(found.name.startswith("nvidia-dali-tf-plugin") for found in importlib.metadata.distributions()):
        pytest.skip(f"DALI is not installed: {INSTALL_DALI}")
    return Side("dali", sys.executable)
