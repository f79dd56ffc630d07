"""Decides what may be done with a fix: whether it can be written into the source, and whether it is right there."""

import functools
from dataclasses import replace
from pathlib import Path

from feedbench.diagnose.patch.patcher import Patcher
from feedbench.diagnose.patch.verification import Unverified, WholeProgram, difference_of_patched
from feedbench.diagnose.planning.fix_context import FixContext
from feedbench.diagnose.planning.planner import Planner
from feedbench.diagnose.rewrites.fix import Fix
from feedbench.diagnose.source.dormant import with_dormant_effects
from feedbench.diagnose.source.keras_use import KerasUse, keras_use
from feedbench.diagnose.source.program import Program
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.measure.prepared import PreparedPipeline
from feedbench.model.findings import Remedy
from feedbench.model.inspection import Inspection
from feedbench.model.rewrites import Chain, Recipe
from feedbench.model.runs import Case
from feedbench.model.stages import Site

_FOR_EVERY_RUN = "it is applied only where the data is built as it was measured"


class Offers:
    def __init__(self, prepared: PreparedPipeline, case: Case, inspection: Inspection, context: FixContext) -> None:
        self._prepared, self._kind, self._selection = prepared, inspection.kind, context.selection
        program = Program(Path(context.pipeline.cwd), inspection.files)
        compile_site = inspection.model.compile_site if inspection.model else None
        built = inspection.chain or Chain()
        sites = [site for site in (built.site, *(call.site for call in built.calls), _site_of_fit(prepared)) if site]
        try:
            use = keras_use(program, compile_site, sites, _site_of_fit(prepared))
        except Unpatchable:
            use = KerasUse(seeded=True, writes="code that could not be read")
        chain = with_dormant_effects(inspection, program, use.seeded) if inspection.chain else None
        self.planner = Planner(case, replace(inspection, chain=chain), replace(context, keras=use))
        self._patcher = Patcher(self.planner.chain, program, compile_site, _site_of_fit(prepared))
        self._texts = functools.cache(self._patcher.texts)
        step_s = (case.value("epoch_s") or 1.0) / (case.value("steps") or 1)
        self._whole = WholeProgram(prepared, step_s) if prepared.pipeline.script else None
        self._wrong: dict[Recipe, str] = {}
        """What a check of the patched program has shown."""
        self._unverified: dict[Recipe, str] = {}

    def is_for_the_patch(self, fix: Fix) -> bool:
        is_safe = not fix.assumptions and fix.recipe not in self._unverified
        is_allowed = (is_safe or self._selection.unsafe) and not fix.only_lines
        return is_allowed and not self.why_wrong(fix) and not self.why_no_patch(fix)

    def why_no_patch(self, fix: Fix) -> str | None:
        if self._kind != "dataset" and fix.recipe.steps:
            return "the input is no tf.data.Dataset"
        try:
            self._texts(fix.recipe)
        except Unpatchable as reason:
            return str(reason)
        return None

    def why_wrong(self, fix: Fix) -> str | None:
        """A recipe is wrong if it holds all of one that is."""
        recipe, unchanged = fix.recipe, self.planner.original.recipe
        for wrong, reason in () if fix.only_lines else self._wrong.items():
            of_input = (wrong.steps, wrong.reader, wrong.wrapper)
            same_input = of_input in ((recipe.steps, recipe.reader, recipe.wrapper), (unchanged.steps, (), ""))
            same_call = wrong.validation in ("", recipe.validation) and wrong.resident in ("", recipe.resident)
            if same_input and same_call and {*wrong.compile} <= {*recipe.compile}:
                return reason
        return None

    def verified(self, fix: Fix) -> Fix | None:
        """The fix as a patched copy. None if that is wrong, or if it turns out to be unsafe and must be safe."""
        recipe = fix.recipe
        patched = replace(fix, patched=self._texts(recipe))
        problem = None
        try:
            problem = self._whole.difference(patched) if self._whole else None
        except Unverified as assumption:
            self._unverified[recipe] = str(assumption)
        if not problem and self.is_for_the_patch(fix) and patched.is_timed_as_patch:
            self._prepared.pool.end_shared_worker(patched_only=True)  # It runs the text of an earlier patch.
            problem = difference_of_patched(self._prepared, patched, self.planner.chain)
        if problem:
            self._wrong[recipe] = problem
        return patched if self.is_for_the_patch(fix) else None

    def described(self, fix: Fix, remedy: Remedy) -> Remedy:
        """Adds the diff, and what its user must know."""
        if fix.only_lines:
            return remedy
        if reason := self.why_wrong(fix):
            return Remedy(fix.name, reason=reason)
        unverified = [self._unverified[fix.recipe]] if fix.recipe in self._unverified else []
        remedy = replace(remedy, cautions=fix.cautions, assumptions=(*remedy.assumptions, *unverified))
        if reason := self.why_no_patch(fix):
            cautions = (*fix.cautions, f"This is no patch, because {reason}.")
            return replace(remedy, cautions=cautions, assumptions=(*remedy.assumptions, _FOR_EVERY_RUN))
        if fix.patched and self._whole and not unverified:
            remedy = replace(remedy, proof=f"{remedy.proof} {self._whole.proof(fix.recipe)}".strip())
        return replace(remedy, diff=self._patcher.diff(self._texts(fix.recipe)))


def _site_of_fit(prepared: PreparedPipeline) -> Site | None:
    call = prepared.scan.found.calls.measured if prepared.scan.found else None
    file, _, line = call.source.rpartition(":") if call and call.kind == "fit" else ("", "", "")
    return Site(str(Path(prepared.pipeline.cwd, file)), int(line)) if file else None
