"""A machine with GPUs, as far as feedbench can tell: the NVML stand-in, and a Python whose TensorFlow plays along."""

import json
import shlex
import sys
from pathlib import Path

from feedbench.model.side import Side
from support import captures, nvml

_SERVER = Path(__file__).parents[1] / "data" / "pretend_gpu.py"


class PretendMachine:
    def __init__(self, folder, order=(0,)):
        """`order` gives NVML's index for each of CUDA's."""
        self.folder = nvml.build(folder)
        (self.folder / "gpus.json").write_text(json.dumps([nvml.bus_id(index) for index in order]))
        self.python = self.folder / "python"
        command = shlex.join([sys.executable, str(_SERVER), str(self.folder)])
        # A real GPU on the machine that runs the tests must stay out of it.
        plain = f'[ "$1" = -c ] && exec {shlex.quote(sys.executable)} "$@"'
        self.python.write_text(f'#!/bin/sh\n{plain}\nCUDA_VISIBLE_DEVICES=-1 exec {command} "$@"\n')
        self.python.chmod(0o755)
        self.side = Side("pretend", str(self.python))
        self.environment = nvml.environment(self.folder)

    def profiles(self, *gpus, epochs=("first", "steady"), **options):
        for epoch in epochs:
            captures.write(self.folder / f"{epoch}.xplane.pb", *gpus, **options)

    def shows(self, *cards, busy=None):
        """With `busy`, NVML shows those cards while the profiler runs."""
        for spell, shown in (("busy", busy), ("idle", cards)):
            (self.folder / f"state.{spell}").unlink(missing_ok=True)
            if busy:
                nvml.steer(self.folder, *shown)
                (self.folder / "state").replace(self.folder / f"state.{spell}")
        nvml.steer(self.folder, *cards)
