"""How a model is compiled, and what its training step does with float64 input."""

from typing import Any

import tensorflow as tf

from feedbench.model.inspection import ModelProbe
from feedbench.worker import tf_compat
from feedbench.worker.batch_layout import names_of

_PASS_ON = {"Identity", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "EnsureShape", "ConcatV2", "Pack"}
_SHAPE_ONLY = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
_NARROWER = (tf.float32, tf.float16, tf.bfloat16)


def probe_model(model: Any, batch: Any) -> ModelProbe:
    strategy = getattr(model, "distribute_strategy", None)
    distributed = strategy is not None and strategy is not tf.distribute.get_strategy()
    wide = [
        name for name, leaf in zip(names_of(batch), tf.nest.flatten(batch), strict=True) if leaf.dtype == tf.float64
    ]
    eager = bool(getattr(model, "run_eagerly", False))
    untraced = False
    if wide and (distributed or eager):
        # Such a step cannot be traced alone. Keras's default step casts its input to the layers' dtype.
        default_step = type(model).train_step is tf.keras.Model.train_step
        untraced = not (default_step and model.weights)
        wide = wide if default_step and model.weights and all(each.dtype != "float64" for each in model.weights) else []
    elif wide:
        wide = _narrowed(model, batch)
    return ModelProbe(
        jit=getattr(model, "jit_compile", False) is True,
        steps_per_execution=int(getattr(model, "steps_per_execution", None) or 1),
        distributed=distributed,
        eager=eager,
        keras=tf_compat.keras_major(),
        narrowed=tuple(wide),
        untraced=untraced,
    )


def _narrowed(model: Any, batch: Any) -> list[str]:
    narrowed: list[str] = []

    def step(given: Any) -> None:
        model.train_step(given)
        narrowed[:] = [
            name
            for name, leaf in zip(names_of(batch), tf.nest.flatten(given), strict=True)
            if leaf.dtype == tf.float64 and _uses(getattr(leaf, "flat_values", leaf)) == {"narrowed"}
        ]

    # The user's own train_step may need AutoGraph, and the rest of `step` does not.
    model.train_step = tf.autograph.experimental.do_not_convert(tf_compat.with_autograph(model.train_step))
    tf.function(tf.autograph.experimental.do_not_convert(step)).get_concrete_function(batch)
    return narrowed


def _uses(tensor: Any) -> set[str]:
    uses: set[str] = set()
    for operation in getattr(tensor, "values", tensor).consumers():
        if operation.type in _PASS_ON:
            uses |= _uses(operation.outputs[0])
        elif operation.type == "Cast" and operation.outputs[0].dtype in _NARROWER:
            uses.add("narrowed")
        elif operation.type not in _SHAPE_ONLY:
            uses.add("computed")
    return uses
