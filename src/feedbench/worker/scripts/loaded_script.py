"""A pipeline that comes from a script: from the call that trains, or from the script's variables."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from feedbench.model.errors import AbsentTarget
from feedbench.model.pipeline import Pipeline, Target
from feedbench.process.results import Found
from feedbench.worker import tf_compat
from feedbench.worker.inputs.generators import Restartable, can_restart
from feedbench.worker.inputs.kinds import Input
from feedbench.worker.scripts import iterators
from feedbench.worker.scripts.keras_call import KerasCall
from feedbench.worker.scripts.loop_hooks import ReadingHook
from feedbench.worker.scripts.model_twins import lend
from feedbench.worker.scripts.own_loop import OwnLoop
from feedbench.worker.scripts.script_run import ScriptRun
from feedbench.worker.stages import file_cache
from feedbench.worker.stages.caches import Caches
from feedbench.worker.stages.dataset_record import Rebuilder
from feedbench.worker.stages.uploads import uploads
from feedbench.worker.targets.functions import load_function
from feedbench.worker.targets.loaded_pipeline import LoadedPipeline, enter
from feedbench.worker.training.pacer import Pacer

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
            devices.verify()
        self._run = run = _run[0]
        self.pipeline, self.devices, self.script_setup = pipeline, run.devices, run.setup
        self.caches, self.rebuilder = Caches(shortened_caches), Rebuilder()
        self._placing = contextlib.nullcontext
        call = run.call if self._measures_the_call() else None
        self.own_loop = call if isinstance(call, OwnLoop) else None
        self._keras_call = call if isinstance(call, KerasCall) else None
        settings = (call.loop, call.steps, call.batch_size) if call else ()
        self.found = None if run.has_only_functions else Found(run.calls(bool(call)), run.setup.seconds, *settings)
        if self.found and not pipeline.model:
            self.pipeline = self.found.applied_to(pipeline)
        if not call:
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
            if not self.own_loop:
                source = self._call_input()
                if source.kind == "dataset":
                    source.value = self.rewritten(self._renewed(source.value))
                return source
            if (dataset := self.own_loop.dataset) is not None:
                if (value := self.rewritten(self._renewed(dataset))) is not dataset:
                    self.rebuilder.replacements[dataset] = value
                return Input(value, self.pipeline)
            kind = _SizedLoopBatches if self.own_loop.pass_steps else _LoopBatches
            return Input(kind(self.own_loop, self), self.pipeline)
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

    def _measures_the_call(self) -> bool:
        """A variable stands for the call that it feeds, unless the user gave a model or a step time."""
        pipeline, call = self.pipeline, self._run.call
        if pipeline.is_scripts_call or not call or pipeline.model or pipeline.step_time_s:
            return pipeline.is_scripts_call
        value = self._run.variable(pipeline.input.name) if pipeline.input.where == self._file else None
        return value is not None and value is (call.dataset if isinstance(call, OwnLoop) else call.x)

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
        if isinstance(value, tf.distribute.DistributedDataset) and value in iterators.distributions:
            value = value if (dataset := iterators.distributions[value].dataset) is None else dataset
        if isinstance(value, tf.data.Dataset):
            try:
                return self.rebuilder.rebuild(value)
            except tf_compat.Moved as moved:
                moved.warn("the script's caches are not emptied before the first epoch")
        return Restartable(value) if can_restart(value) else value


class _LoopBatches:
    """The batches of a loop that no single dataset feeds. The loop runs without its step to give them."""

    def __init__(self, loop: OwnLoop, loaded: LoadedScript) -> None:
        self._loop, self._loaded = loop, loaded

    def __iter__(self) -> Iterator[Any]:
        hook = ReadingHook(self._loop, self._loaded.devices, Rebuilder(), None)
        pacer = Pacer(hook, lambda: None, self._loaded.scope)
        try:
            while not pacer.run(steps=1):
                yield hook.arrays
        finally:
            pacer.close()


class _SizedLoopBatches(_LoopBatches):
    def __len__(self) -> int:
        return self._loop.pass_steps or 0
