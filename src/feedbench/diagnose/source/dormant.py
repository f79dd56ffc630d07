"""Corrects the description of a chain by what its functions could do, although they did not do it in the sample."""

from dataclasses import replace

from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.diagnose.source.stage_calls import stages_of
from feedbench.diagnose.source.traits import Traits, traits_of
from feedbench.diagnose.source.values import TAKE_A_FUNCTION, Code, Values
from feedbench.model.inspection import Inspection
from feedbench.model.rewrites import REGROUPING, SELECTING, Chain
from feedbench.model.stages import Effect, StageCall, strongest


def with_dormant_effects(inspection: Inspection, program: Program, seeded: bool) -> Chain:
    """`seeded` is whether the program may set TensorFlow's seed."""
    chain = inspection.chain or Chain()
    try:
        values, stages = Values(program), stages_of(program, chain)
        traits = [traits_of(values, Code(stage.file, stage.node)) for stage in stages]
    except Unpatchable:
        traits = [Traits(branches=True, unknown=call.kind in TAKE_A_FUNCTION) for call in chain.calls]
    # Such a map is meant to be random, and will be once its fault is mended.
    frozen = {inspection.nodes[probe.node].source for probe in inspection.maps if probe.draws_when_traced}
    calls = tuple(
        _corrected(call, replace(each, unknown=each.unknown or (call.kind == "map" and call.source in frozen)), seeded)
        for call, each in zip(chain.calls, traits, strict=True)
    )
    # Behind a branch, the examples may have other shapes, and so may not fit into one batch.
    branching = next((place for place, each in enumerate(traits) if each.branches), len(calls))
    calls = (*calls[:branching], *(replace(call, batch_form=None) for call in calls[branching:]))
    is_in_head = any(new.effect != old.effect for new, old in zip(calls[: chain.head], chain.calls, strict=False))
    # With another argument, a repeat may be endless, and a buffer of one element may be a real shuffle.
    is_in_head |= any(call.kind == "repeat" or _is_idle_shuffle(call) for call in chain.calls[: chain.head])
    head_varies = is_in_head or bool(frozen - {call.source for call in calls[chain.head :]})
    passes = inspection.passes
    varies = bool(passes and passes.complete and passes.change in ("content", "all")) and not _explains_variation(chain)
    return replace(chain, calls=calls, head_order=None if head_varies or varies else chain.head_order)


def _explains_variation(chain: Chain) -> bool:
    """Whether a stage that stays behind a cache makes two passes differ. If none does, something unseen varies."""
    shuffled, batched = chain.head_order != "fixed", chain.head_order == "within batches"
    for call in chain.calls[chain.head :]:
        by_chance = call.kind in (*SELECTING, *REGROUPING) or call.drops_rows or (batched and call.kind == "map")
        if call.effect != "pure" or (shuffled and by_chance and not call.python):
            return True
        shuffled, batched = shuffled or call.reshuffles, batched or call.kind == "batch"
    return False


def _corrected(call: StageCall, traits: Traits, seeded: bool) -> StageCall:
    effects: list[Effect] = [call.effect]
    effects += ["random"] if traits.random else []
    effects += ["reads"] if traits.variable else []
    effects += ["state"] if traits.unknown or (traits.python and not call.python) else []
    effect = strongest(effects)
    if traits.branches or effect != call.effect:  # Only the code that ran was tried on a batch.
        call = replace(call, batch_form=None, elementwise=False, columns=("?",) if call.kind == "filter" else ())
    elif traits.has_settings and call.batch_form == "as is":  # Another axis or shape may reach across examples.
        call = replace(call, batch_form="vectorised")
    return replace(
        call,
        effect=effect,
        reshuffles=call.reshuffles or _is_idle_shuffle(call),
        seeded=seeded or call.seeded or traits.seeded,
    )


def _is_idle_shuffle(call: StageCall) -> bool:
    return call.kind == "shuffle" and call.count == 1
