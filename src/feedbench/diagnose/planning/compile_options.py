"""The fixes that change the arguments of `compile`."""

import math

from feedbench.diagnose.breakdown import Breakdown
from feedbench.diagnose.planning.fix_context import MIN_WAIT, FixContext, batches_of
from feedbench.diagnose.planning.selection import NOT_CHOSEN
from feedbench.diagnose.rewrites import helpers
from feedbench.diagnose.rewrites.fix import Fix, new_step
from feedbench.diagnose.rewrites.refusal import Refusal, refuse_if, skip_if
from feedbench.diagnose.rules.faults import MOST_XLA_SHAPES
from feedbench.model.inspection import Inspection
from feedbench.model.pipeline import KERAS_LOOPS
from feedbench.model.rewrites import Chain

XLA_IS_THE_SAME = "XLA keeps the model's meaning, although it rounds differently and ignores the seeds of random ops"
_MAX_STEPS_PER_EXECUTION = 128


class CompileOptions:
    """Each method raises Refusal."""

    def __init__(self, inspection: Inspection, context: FixContext, breakdown: Breakdown | None, steps: int) -> None:
        self._inspection, self._context, self._model = inspection, context, inspection.model
        self._breakdown, self._steps, self._steps_given = breakdown, steps, context.pipeline.steps is not None
        self._kinds = {node.kind for node in inspection.nodes}

    def leave_eager_mode(self, base: Fix) -> Fix:
        self.require_a_model(may_be_eager=True)
        assert self._model
        if not self._model.eager:
            return base
        refuse_if(self._model.all_eager, "run_functions_eagerly is on, which takes a change in your own code")
        refuse_if(self._model.draws_in_python, "the step draws a random number in Python, which a graph does only once")
        fix = base.then("leave eager mode", compile=(("run_eagerly", "False"),))
        return fix.assuming("the step reads no Python value that changes, since a graph keeps the first", "compile")

    def steps_per_execution(self, base: Fix) -> Fix:
        base = self.leave_eager_mode(base)
        assert self._model
        skip_if(self._context.loop not in KERAS_LOOPS, "it is an option of fit")
        skip_if(self._model.steps_per_execution > 1, "the model has it already")
        skip_if(not self._context.selection.allows("steps_per_execution"), NOT_CHOSEN)
        use = self._context.keras
        refuse_if("steps_per_execution" in use.options, "the source sets it itself")
        self.require_no_batch_callback()
        skip_if(self._steps < 2, "an epoch is one step")
        time = self._breakdown
        skip_if(time and time.shares.get("compute", 0.0) > 1 - MIN_WAIT, "the step's own work is nearly all the time")
        most = min(self._steps, _MAX_STEPS_PER_EXECUTION)
        # Keras 3 finishes an execution even if that takes it past steps_per_epoch or validation_steps.
        limited = math.gcd(self._steps * self._steps_given, self._inspection.validation_steps, *use.step_limits)
        count = max(each for each in range(1, most + 1) if (limited or self._steps) % each == 0)
        count = count if limited or 4 * count >= most else most
        refuse_if(count == 1, f"no count up to {most} divides each steps_per_epoch, validation_steps and steps")
        unknown = self._inspection.nodes and self._inspection.nodes[0].length == -2 and not self._steps_given
        if unknown and self._model.keras == 2:
            refuse_if("copy_to_device" in self._kinds, "Keras 2 needs steps_per_epoch for it here; give --steps")
            refuse_if(
                any(node.stateful and node.kind == "filter" for node in self._inspection.nodes),
                "Keras 2 needs a known length for it",
            )
            base = base.appending("", new_step("apply", "with_known_length"), helpers.WITH_KNOWN_LENGTH)
        fix = base.then("steps_per_execution", compile=(("steps_per_execution", str(count)),))
        remark = (
            f"Keras runs {count} steps in one call. A callback sees one of them, and any `steps` must be a multiple."
        )
        fix = fix.remarking(remark, "compile")
        if use.has_other_limits or not use.calls:
            fix = fix.assuming(f"each steps_per_epoch, validation_steps and steps is a multiple of {count}", "compile")
        if use.by_batch or not use.calls:
            mention = f", although the source has {use.by_batch}" if use.by_batch else ""
            fix = fix.assuming(f"no callback acts on single batches{mention}", "compile")
        if use.predicts and self._model.outputs_may_vary:  # Keras joins the outputs of one execution.
            fix = fix.assuming("all batches of one predict give outputs of the same shape", "compile")
        if use.unseen_call:
            fix = fix.assuming(f"{use.unseen_call}, which only some runs reach, does the same", "compile")
        if unknown and self._may_change_its_length:  # Keras 3 counts the first epoch in whole executions.
            fix = fix.assuming("each epoch has the same number of batches", "compile")
        if self._model.keras == 2 and use.calls > 1:
            fix = fix.assuming("all data that the model gets has a known length, which Keras 2 needs", "compile")
        return fix

    def xla(self, base: Fix) -> Fix:
        """Together with `steps_per_execution` where that is possible."""
        skip_if(self._context.loop not in KERAS_LOOPS, "it is an option of fit")
        self.require_xla(may_be_eager=True)
        skip_if(self._model and self._model.jit, "the model is compiled with it already")
        refuse_if("jit_compile" in self._context.keras.options, "the source sets jit_compile itself")
        try:
            base = self.steps_per_execution(base)
        except Refusal:
            base = self.leave_eager_mode(base)
        return base.then("XLA", compile=(("jit_compile", "True"),)).assuming(XLA_IS_THE_SAME, "compile")

    @property
    def _may_change_its_length(self) -> bool:
        chain = self._inspection.chain or Chain(head_order="fixed")
        is_filtered = any(call.kind == "filter" for call in chain.calls)
        return (
            chain.head_order is None
            or (is_filtered and any(call.effect != "pure" for call in chain.calls))
            or any(
                node.kind == "generator" or (node.stateful and node.kind == "filter") for node in self._inspection.nodes
            )
        )

    def require_no_batch_callback(self) -> None:
        if names := self._inspection.batch_callbacks:
            raise Refusal(f"the callback {names[0]} acts on single batches, and would see only some of them")

    def require_a_model(self, may_be_eager: bool = False) -> None:
        skip_if(not self._context.pipeline.model, "it needs a model (--model)")
        refuse_if(not self._model, "the model could not be checked")
        skip_if(self._model and not self._model.keras, "it needs a loop or a step of Keras")
        skip_if(self._model and self._model.eager and not may_be_eager, "the model runs eagerly")

    def require_xla(self, may_be_eager: bool = False) -> None:
        self.require_a_model(may_be_eager)
        batches = batches_of(self._inspection)
        plain = all(column.dense and column.dtype != "string" for column in batches.columns)
        skip_if(not plain, "XLA takes no strings, ragged or sparse tensors")
        # Where most batches have a shape of their own, later epochs bring still others.
        few = max(2, min(MOST_XLA_SHAPES, batches.count // 4))
        skip_if(batches.shapes > few, f"XLA would compile for each of {batches.shapes:,} batch shapes")
