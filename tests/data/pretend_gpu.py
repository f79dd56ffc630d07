"""`python pretend_gpu.py FOLDER boot.py ...` starts a fork server whose TensorFlow says that it has GPUs.

Workers then take their GPU branches, while soft placement trains on the CPU. The profiler hands out the captures that
tests/support/pretend.py left in FOLDER.
"""

import json
import runpy
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import tensorflow as tf
from tensorflow.python.client import device_lib

FOLDER = Path(sys.argv[1])
BUS_IDS = json.loads((FOLDER / "gpus.json").read_text())
PHYSICAL = [tf.config.PhysicalDevice(f"/physical_device:GPU:{index}", "GPU") for index in range(len(BUS_IDS))]
PEAK_BYTES = 2**28

visible, recording, products = list(PHYSICAL), [], []
list_physical, list_logical, matmul = tf.config.list_physical_devices, tf.config.list_logical_devices, tf.matmul


def logical_devices(kind=None):
    gpus = [tf.config.LogicalDevice(f"/device:GPU:{index}", "GPU") for index in range(len(visible))]
    return [device for device in list_logical() + gpus if kind in (None, device.device_type)]


def local_devices(config=None):
    assert config and config.gpu_options.allow_growth, "a real TensorFlow would claim all of every GPU's memory"
    return [
        SimpleNamespace(
            name=f"/device:GPU:{index}",
            device_type="GPU",
            memory_limit=2**34,
            physical_device_desc=f"device: {index}, name: Stand-in GPU, pci bus id: {BUS_IDS[index]}, "
            "compute capability: 9.0",
        )
        for index in map(int, config.gpu_options.visible_device_list.split(","))
    ]


def timed_matmul(a, b, *args, **keywords):
    began = time.perf_counter()
    product = matmul(a, b, *args, **keywords)
    products.append((began * 1e6, (time.perf_counter() - began) * 1e6))
    return product


def steer_nvml(spell):
    if (FOLDER / f"state.{spell}").exists():
        shutil.copy(FOLDER / f"state.{spell}", FOLDER / "state.next")
        (FOLDER / "state.next").replace(FOLDER / "state")


def start(folder, options):
    assert not recording
    recording.append(Path(folder))
    products.clear()
    steer_nvml("busy")


def stop():
    folder = recording.pop()
    target = folder / "plugins" / "profile" / "today" / "host.xplane.pb"
    target.parent.mkdir(parents=True)
    if folder.name == "busy":
        sys.path.append(str(Path(__file__).parents[1]))
        from support import captures

        kernels = [captures.kernel(start_us - products[0][0], duration_us) for start_us, duration_us in products]
        captures.write(target, *[captures.ended(kernels)] * len(visible))
    else:
        shutil.copy(FOLDER / f"{folder.name}.xplane.pb", target)
    steer_nvml("idle")


tf.config.list_physical_devices = lambda kind=None: PHYSICAL if kind == "GPU" else list_physical(kind)
tf.config.list_logical_devices = logical_devices
tf.config.get_visible_devices = lambda kind: list(visible)
tf.config.set_visible_devices = lambda devices, kind: visible.__setitem__(slice(None), devices)
tf.config.experimental.set_memory_growth = lambda device, enable: None
tf.config.experimental.get_memory_info = lambda device: {"current": 0, "peak": PEAK_BYTES}
tf.profiler.experimental.start, tf.profiler.experimental.stop = start, stop
tf.matmul = timed_matmul
device_lib.list_local_devices = local_devices
if (FOLDER / "without_device_lib").exists():
    del device_lib.list_local_devices
    tf.config.experimental.get_device_details = lambda device: {"device_name": "Stand-in GPU"}

sys.argv[:2] = []
runpy.run_path(sys.argv[0], run_name="__main__")
