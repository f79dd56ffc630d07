import pytest

from feedbench import nvml as product_nvml
from feedbench.process.pool import WorkerPool
from support import nvml
from support.pretend import PretendMachine


@pytest.fixture(scope="session")
def _two_gpus(tmp_path_factory):
    # CUDA's first GPU is NVML's last, and a third is not in use.
    with WorkerPool(devices=2) as pool:
        yield PretendMachine(tmp_path_factory.mktemp("machine"), order=(2, 0, 1)), pool


@pytest.fixture
def two_gpus(_two_gpus, monkeypatch):
    """A pretend machine and a lab on two of its GPUs."""
    monkeypatch.setattr(product_nvml, "WINDOW_S", 0.3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    machine, _ = _two_gpus
    machine.shows(*[nvml.Card()] * 3)
    with nvml.loaded(machine.folder):
        yield _two_gpus
