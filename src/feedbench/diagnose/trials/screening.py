"""Measures each fix by itself for one round, and combines those that help."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from feedbench.diagnose.planning.planner import Addition, Planner
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.diagnose.rewrites.refusal import Refusal
from feedbench.diagnose.trials.outcomes import Outcomes

_LEAST_GAIN = 1.1
"""In one round, a smaller gain may be noise."""


def distinct(fixes: Iterable[Fix | None]) -> list[Fix]:
    """Two different recipes may have the same name."""
    named: dict[str, Fix] = {}
    for fix in dict.fromkeys(filter(None, fixes)):
        renamed = replace(fix, is_namesake=True) if fix.name in named else fix
        named[renamed.name] = renamed
    return list(named.values())


class Screening:
    def __init__(
        self,
        planner: Planner,
        outcomes: Outcomes,
        is_patchable: Callable[[Fix], bool],
        inputs: Sequence[Fix],
        last_stages: Mapping[str, Addition],
    ) -> None:
        """`inputs` are rewrites of the input, fastest first. Each other fix is added to the first of them."""
        self._planner, self._outcomes, self._is_patchable = planner, outcomes, is_patchable
        original, other_inputs = planner.original, planner.other_inputs()
        if any(fix.stores for fix in inputs) and not any(fix.stores and is_patchable(fix) for fix in inputs):
            other_inputs["cache of the batches"] = planner.cache_of_the_batches
        rewritten = distinct(map(planner.plan, inputs))
        self._base = next(iter(rewritten), original)
        self._inputs = [*rewritten, *self._planned(other_inputs, original).values()]
        self._stages = self._planned(last_stages, self._base)
        self._options = self._planned(planner.options(), self._base)
        self._cache_validation = last_stages["validation cache"]
        self._own_code: list[Fix] = []
        for name, build in planner.own_code().items():
            with outcomes.refusing(name):
                self._own_code.append(build())

    @property
    def candidates(self) -> list[Fix]:
        return [*self._inputs, *self._options.values(), *self._own_code, *self._stages.values()]

    def best(self, gain: Callable[[Fix | None], float]) -> tuple[list[Fix], list[Fix]]:
        """The combinations for the final, and parts of the best patch, to fall back on if that is wrong."""

        def has_helped(fix: Fix | None, over: float) -> bool:
            return gain(fix) >= _LEAST_GAIN * over

        original, level = self._planner.original, gain(self._base) or 1.0
        stages = [stage for stage, fix in self._stages.items() if has_helped(fix, level)]
        if self._cache_validation not in stages and gain(self._stages.get(self._cache_validation)) > level:
            stages.append(self._cache_validation)  # Its share of the epoch grows once the other fixes have helped.
        best_option: list[Addition] = []
        good_options = [option for option, fix in self._options.items() if has_helped(fix, level)]
        for option, fix in self._options.items():
            if has_helped(fix, level):
                best_option, level = [option], gain(fix)
        # Behind a slow step, faster input shows its gain only together with an option.
        helpful = (
            fix
            for fix in sorted(self._inputs, key=gain, reverse=True)
            if has_helped(fix, 1.0) or (gain(fix) and (fix.saved_bytes or (best_option and fix.replayed)))
        )
        bases = [*helpful, original]
        patchable = next(base for base in bases if not base.names or self._is_patchable(base))
        lean = next(base for base in bases if not base.stores)
        options = (*best_option, *reversed(good_options))
        patch_option = [option for option in options if self._may_add(patchable, option)][:1]
        patch_stages = [stage for stage in stages if self._may_add(patchable, stage)]
        combined = [
            self._combined(patchable, patch_option, patch_stages),
            *(self._combined(base, best_option, stages) for base in (bases[0], lean)),
        ]
        if not (combined[0] and self._is_patchable(combined[0])):
            combined.insert(0, self._combined(patchable, [], []))
        parts = (self._combined(patchable, [], patch_stages), self._combined(original, patch_option, []))
        lesser_patches = [fix for fix in parts if fix and fix not in combined]
        fastest_code = max(self._own_code, key=gain, default=None)
        if has_helped(fastest_code, 1.0):  # The first that can be a patch becomes the patch.
            combined.insert(0 if has_helped(fastest_code, level) else len(combined), fastest_code)
        return distinct(combined), lesser_patches

    def _planned(self, additions: Mapping[str, Addition], base: Fix) -> dict[Addition, Fix]:
        planned = {}
        for name, addition in additions.items():
            with self._outcomes.refusing(name, replaces=False):
                planned[addition] = self._planner.plan_with(name, addition, base)
        return planned

    def _combined(self, base: Fix, option: Sequence[Addition], stages: Sequence[Addition]) -> Fix | None:
        """Stages make a dataset of other input, which then has no workers, and cannot be patched."""
        is_alone = not (base.names or option)
        additions = [*option, *(stages if self._planner.is_for_a_dataset or is_alone else ())]
        with contextlib.suppress(Refusal):
            fix = functools.reduce(lambda fix, addition: addition(fix), additions, replace(base, is_namesake=False))
            return self._planner.plan(fix) if fix.names else None
        return None

    def _may_add(self, base: Fix, addition: Addition) -> bool:
        with contextlib.suppress(Refusal):
            return self._is_patchable(addition(base))
        return False
