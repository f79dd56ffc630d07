"""A pipeline that comes from a script: from the call that trains, or from the script's variables."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from feedbench.model.errors import AbsentTarget
from feedbench.model.pipeline import Pipeline, Target
from feedbench.process.results import Found
from feedbench.worker import tf_compat
from feedbench.worker.inputs.generators import Restartable, can_restart
from feedbench.worker.inputs.kinds import Input
from feedbench.worker.live.distributions import distribution_of
from feedbench.worker.live.live_training import Live
from feedbench.worker.scripts.model_twins import lend
from feedbench.worker.scripts.script_run import ScriptRun
from feedbench.worker.stages import file_cache
from feedbench.worker.stages.caches import Caches
from feedbench.worker.stages.dataset_record import Rebuilder
from feedbench.worker.stages.uploads import uploads
from feedbench.worker.targets.functions import load_function
from feedbench.worker.targets.loaded_pipeline import LoadedPipeline, enter

_run: list[ScriptRun] = []
"""All jobs of a process share one run of the script."""


class LoadedScript(LoadedPipeline):
    """Each call of `source` gives input with empty caches, as after a new set-up."""

    importing = None

    def __init__(self, pipeline: Pipeline, use_logical_device: bool, shortened_caches: tuple[int, ...]) -> None:
        assert pipeline.script
        self._file = pipeline.script.file
        if not _run:
            devices = enter(pipeline, use_logical_device)
            uploads()
            names = [target.name for target in pipeline.targets if target.where == self._file and target.name]
            _run.append(ScriptRun(pipeline, pipeline.script, devices, names))
        self._run = run = _run[0]
        self.pipeline, self.script_setup = pipeline, run.setup
        self.caches, self.rebuilder = Caches(shortened_caches), Rebuilder()
        self._placing = contextlib.nullcontext
        is_measured = self._measures_the_call()
        self.live, self._keras_call = (run.live, run.keras_call) if is_measured else (None, None)
        self.devices = run.devices.as_the_job_left_them(self._strategy, self._framework == "tensorflow")
        self.found = None if run.has_only_functions else self._found(is_measured)
        if self.found and not pipeline.model:
            self.pipeline = self.found.applied_to(pipeline)
        if not is_measured:
            self._load_targets(self._load)

    def source(self) -> Input:
        file_cache.reset()
        self.caches.watch()
        try:
            if self._keras_call:
                value = self.rewritten(self._renewed(self._keras_call.value))
                keywords = dict(self._keras_call.keywords)
                if isinstance(data := keywords.get("validation_data"), tf.data.Dataset):  # It may share a cache.
                    keywords["validation_data"] = self.rebuilder.rebuild(data, new_caches=False)
                return Input(value, self.pipeline, keywords)
            if not self.live:
                source = self._call_input()
                if source.kind == "dataset":
                    source.value = self.rewritten(self._renewed(source.value))
                return source
            if self.live.dataset is not None:
                return Input(self.rewritten(self._renewed(self.live.dataset)), self.pipeline)
            return Input((_SizedLoopBatches if self.live.steps else _LoopBatches)(self.live), self.pipeline)
        finally:
            self.caches.stop_watching()

    def model(self, device: str, unused: bool = False) -> Any:
        model = self._keras_call.model if self._keras_call else super().model(device)
        return lend(model, self.pipeline.loop) if isinstance(model, tf.keras.Model) else model

    def original_of(self, model: Any) -> Any:
        return self._keras_call.model if self._keras_call else model

    def uploaded_bytes(self) -> int:
        return self._run.uploaded_bytes

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self._run.scope()

    @property
    def _framework(self) -> str:
        return self.live.found.framework if self.live else "tensorflow"

    @property
    def _strategy(self) -> Any:
        if self.live:
            return self.live.found.distribution.strategy if self.live.found.inputs else None
        strategy = getattr(self._keras_call.model, "distribute_strategy", None) if self._keras_call else None
        return None if strategy is tf.distribute.get_strategy() else strategy

    def _found(self, is_measured: bool) -> Found:
        found = functools.partial(Found, self._run.calls(is_measured), self._run.setup.seconds, gpus=self._gpus())
        if call := self._keras_call:
            return found("step" if self.live else call.loop, call.steps, call.batch_size, self._framework)
        if not self.live:
            return found()
        # Only the first job of a pipeline has to find the steps, which takes a run of the loop.
        steps = None if self.pipeline.is_own_loop or not self.live.found.draws else self.live.steps
        return found("step", steps, None, self._framework, draws=self.live.found.draws)

    def _gpus(self) -> tuple[int, ...]:
        """As CUDA numbers them."""
        if self._framework == "jax" and tf.config.list_physical_devices("GPU"):
            used = {device for array in sys.modules["jax"].live_arrays() for device in array.devices()}
            return tuple(sorted(device.local_hardware_id for device in used if device.platform == "gpu"))
        if self._framework == "torch" and sys.modules["torch"].cuda.is_initialized():
            return (sys.modules["torch"].cuda.current_device(),)
        return self.devices.gpu_numbers()

    def _measures_the_call(self) -> bool:
        """A variable stands for the call that it feeds, unless the user gave a model or a step time."""
        pipeline, run = self.pipeline, self._run
        if pipeline.is_scripts_call or not (run.keras_call or run.live) or pipeline.model or pipeline.step_time_s:
            return pipeline.is_scripts_call
        value = run.variable(pipeline.input.name) if pipeline.input.where == self._file else None
        fed = run.keras_call.x if run.keras_call else run.live and run.live.dataset
        return value is not None and value is fed

    def _load(self, target: Target) -> Callable[..., Any]:
        if target.where != self._file:
            return load_function(target)
        try:
            value = self._run.variable(target.name)
        except KeyError:
            raise AbsentTarget(
                f"the script ended without a global variable {target.name!r}. Check the target."
            ) from None
        value = Restartable(value) if can_restart(value) else value
        return value if callable(value) and not isinstance(value, tf.keras.Model) else lambda: value

    def _renewed(self, value: Any) -> Any:
        if isinstance(value, tf.distribute.DistributedDataset) and distribution_of(value).batches_in_a_draw == 1:
            value = distribution_of(value).dataset
        if isinstance(value, tf.data.Dataset):
            try:
                return self.rebuilder.rebuild(value)
            except tf_compat.Moved as moved:
                moved.warn("the script's caches are not emptied before the first epoch")
        return Restartable(value) if can_restart(value) else value


class _LoopBatches:
    """The batches of a loop that draws from no hooked iterator. The loop runs to give them."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def __iter__(self) -> Iterator[Any]:
        return self._live.batches()


class _SizedLoopBatches(_LoopBatches):
    def __len__(self) -> int:
        return self._live.steps or 0
