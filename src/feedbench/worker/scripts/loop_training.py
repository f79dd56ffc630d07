"""A script's own loop as a stream of steps."""

from typing import Any

from feedbench.worker.scripts.loaded_script import LoadedScript
from feedbench.worker.scripts.loop_hooks import Hook, ModelOnlyHook, WholeHook
from feedbench.worker.scripts.own_loop import OwnLoop
from feedbench.worker.stages.dataset_record import Rebuilder
from feedbench.worker.training.stream import Stream


class LoopTraining:
    loop, jit = "step", False
    weights: tuple[Any, ...] = ()
    """A script's variables are on the device from the start."""

    def __init__(self, loaded: LoadedScript, own: OwnLoop, bare: bool) -> None:
        """`bare` leaves out the code between two passes."""
        self._loaded, self._own, self.strategy = loaded, own, own.strategy
        self.first_step_s = own.first_step_s
        """The script took the first step, which traces, before the stream began."""
        pipeline = loaded.pipeline
        loaded.source()  # The loop then reads from new caches, or from a rewritten dataset.
        hook = (Hook if bare else WholeHook)(own, loaded.devices, loaded.rebuilder, pipeline.steps)
        self.stream = Stream(hook, [hook], loaded)

    def model_only_stream(self, batch: Any, steps: int, second_model: bool) -> Stream:
        """The loop takes its own first batch, in the form that its variables have."""
        hook = ModelOnlyHook(self._own, self._loaded.devices, Rebuilder(), steps)
        return Stream(hook, [hook], self._loaded)
