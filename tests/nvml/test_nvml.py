"""The real pynvml against the stand-in library."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest

from feedbench.model.reading import Unavailable
from feedbench.nvml import GpuSampler, driver_version, open_gpus, polling, visible_gpus
from support import nvml
from support.nvml import MIG, NO_PERMISSION, NOT_SUPPORTED, WSL, Card, Fails, bus_id, steer, uuid

GIB = 2**30


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return nvml.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def folder(library, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    steer(library, Card())
    with nvml.loaded(library):
        yield library


@pytest.fixture
def watch(folder, monkeypatch):
    """Samples a script of (seconds, card, ...) states, one poll each, on a clock that the script sets."""

    def watch(*script):
        states, clock, done = iter(script), SimpleNamespace(), threading.Event()

        def advance():
            at_s, *cards = next(states)
            steer(folder, *cards)
            clock.monotonic = lambda: 500 + at_s

        def wait(timeout):
            try:
                advance()
            except StopIteration:
                done.set()
            return done.is_set()

        advance()
        monkeypatch.setattr(polling, "time", clock)
        sampler = GpuSampler(open_gpus([bus_id(index) for index in range(len(script[0]) - 1)]))
        sampler._stop = SimpleNamespace(wait=wait, set=lambda: None)
        with sampler:
            assert done.wait(30)
        return sampler.windows()

    return watch


def first_gpu():
    (gpu,) = open_gpus([bus_id(0)])
    return gpu


def test_a_process_finds_the_library_by_its_name_and_samples_without_tensorflow(library):
    steer(library, Card(util_percent=37))
    code = f"""
import sys, time
from feedbench.nvml import GpuSampler, open_gpus
with GpuSampler(open_gpus([{bus_id(0)!r}]), window_s=0.03) as sampler:
    time.sleep(0.05)
(window,) = sampler.windows()
print(window.util_percent, window.energy_j > 0, "tensorflow" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | nvml.environment(library))

    assert output.split() == [b"37.0", b"True", b"False"]


def test_without_the_library_everything_says_no_driver(folder, monkeypatch):
    def absent(name):
        raise OSError(f"{name}: cannot open shared object file")

    pynvml.nvmlLib = None  # The fixture restores it. A monkeypatch would be undone later, and bring the stand-in back.
    monkeypatch.setattr(pynvml, "CDLL", absent)

    assert open_gpus([bus_id(0)]) == driver_version() == Unavailable("no NVIDIA driver")
    assert visible_gpus() == []


@pytest.mark.parametrize(
    ("code", "reason"), [(9, "no NVIDIA driver"), (18, "differ in version"), (4, "denies"), (999, "nvidia-smi")]
)
def test_a_driver_that_does_not_start_gives_its_reason(folder, code, reason):
    steer(folder, Card(), start=Fails(code))

    assert reason in open_gpus([bus_id(0)]).reason
    assert visible_gpus() == []


def test_gpus_are_found_by_bus_id_whatever_their_order_and_spelling(folder):
    steer(folder, Card("first", util_percent=10), Card("second", util_percent=20))

    gpus = open_gpus([bus_id(1), "0000" + bus_id(0).upper()])

    assert [(gpu.name, gpu.util_percent()) for gpu in gpus] == [("second", 20), ("first", 10)]
    assert driver_version() == nvml.DRIVER


@pytest.mark.parametrize("unknown", [bus_id(5), "nonsense"])
def test_an_unknown_bus_id_is_named(folder, unknown):
    assert f"no GPU at PCI bus id {unknown}" in open_gpus([bus_id(0), unknown]).reason


def test_memory_leaves_out_what_the_driver_reserves(folder):
    assert first_gpu().memory_used_bytes() == GIB


@pytest.mark.parametrize(
    ("mask", "words"),
    [(0, ()), (0x101, ()), (0x7, ()), (0x40, ("thermal",)), (0x68, ("hardware-slowdown", "thermal"))],
)
def test_idle_clocks_are_not_throttling(folder, mask, words):
    steer(folder, Card(throttle_mask=mask))

    assert first_gpu().throttled() == words


@pytest.mark.parametrize(("listed", "own", "others"), [(0, 0, 0), (2, 2, 0), (9, 2, 7)])
def test_other_processes_are_those_beyond_our_own(folder, listed, own, others):
    steer(folder, Card(processes=listed))

    assert first_gpu().other_processes(own) == others


def test_a_list_that_hides_our_own_processes_is_not_taken_for_an_empty_gpu(folder):
    steer(folder, Card(processes=0))

    assert "hides" in first_gpu().other_processes(1).reason


def test_an_old_driver_is_asked_the_older_queries(tmp_path):
    with nvml.loaded(nvml.build(tmp_path, old_driver=True)):
        steer(tmp_path, Card(throttle_mask=nvml.THERMAL, processes=3))
        gpu = first_gpu()

        assert gpu.throttled() == ("thermal",)
        assert gpu.other_processes(1) == 2
        assert gpu.memory_used_bytes() == GIB + nvml.RESERVED_BYTES


def test_utilisation_leaves_out_the_first_second_but_the_other_readings_do_not(watch):
    before = Card(util_percent=100, energy_mj=5_000, watts=0)
    peak = replace(before, memory_bytes=7 * GIB, throttle_mask=nvml.POWER_CAP | nvml.THERMAL)
    during = replace(before, util_percent=40, energy_mj=455_000)

    (window,) = watch((0, before), (0.5, peak), (1, during), (2, during), (3, during))

    assert window.util_percent == 40
    assert window.util_series[0] == (1, 40)
    assert (window.peak_memory_bytes, window.throttled) == (7 * GIB, ("thermal",))
    assert (window.energy_j, window.duration_s) == (450, 3)


def test_a_long_series_is_thinned_but_keeps_a_stall(watch):
    (window,) = watch(*[(tick / 20, Card(util_percent=0 if tick == 100 else 100)) for tick in range(200)])

    assert len(window.util_series) <= 60
    assert [round(at_s) for at_s, percent in window.util_series if percent < 100] == [5]
    assert window.util_percent == pytest.approx(99.4, abs=0.1)


def test_each_gpu_has_its_own_window(watch):
    cards = Card(util_percent=15), Card(util_percent=85)

    assert [window.util_percent for window in watch((0, *cards), (3, *cards))] == [15, 85]


def test_a_short_window_has_no_utilisation(watch):
    (window,) = watch((0, Card()), (1.5, Card()))

    assert "too short" in window.util_percent.reason
    assert window.peak_memory_bytes == GIB


@pytest.mark.parametrize("last_mj", [1000, 10])
def test_an_energy_counter_that_stands_or_restarts_gives_no_figure(watch, last_mj):
    (window,) = watch((0, Card(energy_mj=1000, watts=0)), (3, Card(energy_mj=last_mj, watts=0)))

    assert "did not advance" in window.energy_j.reason


def absent(window):
    return {name for name, value in vars(window).items() if isinstance(value, Unavailable)}


@pytest.mark.parametrize(
    ("query", "readings"),
    [
        ("util_percent", {"util_percent", "util_series"}),
        ("memory_bytes", {"peak_memory_bytes"}),
        ("energy_mj", {"energy_j"}),
        ("throttle_mask", {"throttled"}),
    ],
)
@pytest.mark.parametrize("failure", [NOT_SUPPORTED, NO_PERMISSION, Fails(999)])
def test_one_failing_query_costs_only_its_own_reading(watch, query, readings, failure):
    (window,) = watch((0, Card(**{query: failure})), (2, Card(energy_mj=1)), (3, Card(energy_mj=1)))

    assert absent(window) == readings


def test_a_gpu_lost_in_mid_run_has_no_figures_and_its_neighbour_keeps_them(watch):
    later = Card(energy_mj=1)

    lost, kept = watch((0, Card(), Card()), (2, later, later), (3, Card(lost=True), later))

    assert absent(lost) == {"util_percent", "util_series", "peak_memory_bytes", "energy_j", "throttled"}
    assert "the GPU was lost" in lost.util_percent.reason
    assert absent(kept) == set()


def test_mig_has_no_utilisation_and_says_why(watch):
    (window,) = watch((0, MIG), (3, replace(MIG, energy_mj=1)))

    assert absent(window) == {"util_percent", "util_series", "peak_memory_bytes"}
    assert "MIG" in window.util_percent.reason
    assert "MIG" in window.peak_memory_bytes.reason


def test_wsl_has_memory_but_neither_utilisation_nor_processes(watch):
    (window,) = watch((0, WSL), (3, WSL))

    assert window.peak_memory_bytes == GIB
    assert "WSL" in window.util_percent.reason
    assert "WSL" in first_gpu().other_processes(1).reason


def test_an_error_in_the_work_stops_the_sampler(folder):
    with pytest.raises(KeyError), GpuSampler([first_gpu()]):
        raise KeyError

    assert "feedbench-nvml" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("mask", "indices"),
    [
        (None, [0, 1, 2]),
        ("2,0", [2, 0]),
        ("1, 2", [1, 2]),
        ("", []),
        ("-1", []),
        ("1,9,0", [1]),
        ("1,1", []),
        (f"{uuid(2)},{uuid(1)[:7]}", [2, 1]),
        ("GPU-", []),
        ("GPU-f", []),
    ],
)
def test_cuda_visible_devices_hides_and_reorders(folder, monkeypatch, mask, indices):
    steer(folder, Card(), Card(), Card())
    if mask is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", mask)

    assert visible_gpus() == [uuid(index) for index in indices]


def test_an_index_among_different_models_is_left_to_cuda_unless_the_order_is_by_bus(folder, monkeypatch):
    steer(folder, Card("slow"), Card("fast"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert visible_gpus() == ["1"]

    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert visible_gpus() == [uuid(1)]


def test_mig_instances_take_the_place_of_their_gpu(folder, monkeypatch):
    steer(folder, MIG, Card(mig_instances=0))
    assert visible_gpus() == ["MIG-0-0", "MIG-0-1", uuid(1)]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-0-1")
    assert visible_gpus() == ["MIG-0-1"]


def test_a_lost_gpu_is_not_offered(folder):
    steer(folder, Card(lost=True), Card())

    assert visible_gpus() == [uuid(1)]
