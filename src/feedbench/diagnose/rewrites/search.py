"""Searches for the fastest safe combination of rewrites, by timing the input alone."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from feedbench.diagnose.refusal import Refusal
from feedbench.diagnose.rewrites import moves
from feedbench.diagnose.rewrites.caching import Room, cached
from feedbench.diagnose.rewrites.rewrite import Rewrite
from feedbench.model.errors import FeedbenchError
from feedbench.model.inspection import MAP_STAGES, Stage
from feedbench.model.rewrites import Chain, Proof, Recipe
from feedbench.process.worker_handle import OutOfTime
from feedbench.report.numbers import gain

_LEAST_GAIN = 1.15
_LEAST_GAIN_OF_AN_OPTION = 1.3
_CLEAR_GAIN, _TIMINGS = 2.0, 3
_OF_MAPS = (moves.select_first, moves.batch_first, moves.parallel_calls, moves.more_threads)
_NO_PLACE: dict[moves.Move, tuple[str, str]] = {
    moves.select_first: ("select first", "no shard, filter, take or skip can pass the maps before it in every run"),
    moves.batch_first: ("batch first", "no map directly before batch is known to take a whole batch in every run"),
    moves.parallel_calls: (
        "parallel calls",
        "each map has state, or TensorFlow or the source makes it parallel already",
    ),
    moves.more_threads: ("threads", "no map runs Python code without state"),
    moves.parallel_reads: ("parallel reads", "no serial reader of several files is directly followed by a shuffle"),
}


class Trier(Protocol):
    def example_s(self, recipe: Recipe) -> float: ...

    def prove(self, recipe: Recipe) -> Proof: ...

    def cache_bytes(self, recipe: Recipe, elements: int) -> float | None: ...


class Search:
    """Adds one rewrite after another. Each must be proven together with the earlier ones, and must gain enough."""

    def __init__(
        self, trier: Trier, chain: Chain, stages: Sequence[Stage], room: Room, is_late: Callable[[], bool]
    ) -> None:
        self._trier, self._chain, self._is_late = trier, chain, is_late
        self._room = replace(room, measure=functools.cache(trier.cache_bytes))
        self.original = Rewrite(chain.unchanged)
        self.refused: dict[str, tuple[str, bool]] = {}
        """By the name of a rewrite: the reason, and whether the rewrite could have helped."""
        self._proofs: dict[Recipe, Proof] = {}
        self.is_cut_short = False
        self._times: dict[Recipe, list[float]] = {}
        total_s = sum(stage.own_s for stage in stages)
        in_maps = sum(stage.own_s for stage in stages if stage.name in MAP_STAGES or "Interleave" in stage.name)
        self._moves = [*_OF_MAPS, moves.parallel_reads] if 2 * in_maps >= total_s else [moves.parallel_reads, *_OF_MAPS]
        """Those for the slowest stages come first, in case there is no time for all."""

    def for_memory(self, allowed: Callable[[Rewrite], bool]) -> Rewrite:
        """The original, with its large shuffle buffers made smaller."""
        for rewrite in moves.shuffle_first(self._chain, self.original):
            if rewrite.saved_bytes >= moves.LARGE_BUFFER_BYTES and allowed(rewrite) and self.is_proven(rewrite):
                return rewrite
        return self.original

    def storing_nothing(self, allowed: Callable[[Rewrite], bool]) -> Rewrite:
        best = self.for_memory(allowed)
        for move in self._moves:
            best = self._improved(best, move, allowed)
        return best

    def with_a_cache(self, allowed: Callable[[Rewrite], bool]) -> Rewrite:
        """The cache comes first, since a map that has gone behind a shuffle and its batch cannot be cached."""
        selected = self._improved(self.original, moves.select_first, allowed)
        try:
            candidates = cached(self._chain, selected, self._room)
        except Refusal as reason:
            self.refused["cache"] = str(reason), reason.applies
            return self.original
        except OutOfTime:
            raise
        except FeedbenchError as error:
            self.refused["cache"] = f"its size could not be measured: {error.summary[:200]}", True
            return self.original
        best = self._best_of(selected, list(filter(allowed, candidates)), _LEAST_GAIN)
        if not best.stores:
            return self.original
        for move in (moves.batch_first, moves.parallel_calls, moves.more_threads):
            best = self._improved(best, move, allowed)
        return best

    def best_option(self, base: Rewrite) -> Callable[[Rewrite], Rewrite] | None:
        options = {option(base): option for option in moves.data_options(self._chain)}
        return options.get(self._best_of(base, list(options), _LEAST_GAIN_OF_AN_OPTION))

    def speed(self, rewrite: Rewrite) -> float:
        times = self._times.get(rewrite.recipe)
        return 1 / min(times) if times else 0.0

    def proof_of(self, rewrite: Rewrite) -> Proof | None:
        """The model's options do not concern the data."""
        return self._proofs.get(replace(rewrite.recipe, compile=(), validation=""))

    def is_proven(self, rewrite: Rewrite) -> bool:
        if not (proof := self.proof_of(rewrite)):
            try:
                proof = self._trier.prove(rewrite.recipe)
            except OutOfTime:
                raise
            except FeedbenchError as error:
                proof = Proof(problem=f"its data could not be compared: {error.summary[:200]}")
            self._proofs[replace(rewrite.recipe, compile=(), validation="")] = proof
        if proof.problem:
            self.refused[rewrite.name] = proof.problem, True
        return not proof.problem

    def _improved(self, base: Rewrite, move: moves.Move, allowed: Callable[[Rewrite], bool]) -> Rewrite:
        if not (candidates := list(move(self._chain, base))) and base is self.original:
            name, reason = _NO_PLACE[move]
            self.refused.setdefault(name, (reason, False))
        return self._best_of(base, list(filter(allowed, candidates)), _LEAST_GAIN)

    def _best_of(self, base: Rewrite, candidates: Sequence[Rewrite], least_gain: float) -> Rewrite:
        gains = {each: self._gain(base, each) for each in candidates}
        for each in sorted(gains, key=gains.__getitem__, reverse=True):
            if gains[each] >= least_gain and self.is_proven(each):
                return each
            if 0 < gains[each] < least_gain:
                self.refused.setdefault(each.name, (f"it made the input alone only {gain(gains[each])} as fast", False))
        return base

    def _gain(self, base: Rewrite, rewrite: Rewrite) -> float:
        """A small gain may be noise, so both sides are timed again."""
        if self._is_late():
            self.is_cut_short = True
            self.refused.setdefault(rewrite.name, ("there was no time to try it; raise --budget", False))
            return 0.0
        try:
            first = self._ratio(base, rewrite, 1)
            return first if not _LEAST_GAIN <= first < _CLEAR_GAIN else self._ratio(base, rewrite, _TIMINGS)
        except OutOfTime:
            raise
        except FeedbenchError as error:
            self.refused[rewrite.name] = f"it failed: {error.summary[:200]}", True
            return 0.0

    def _ratio(self, base: Rewrite, rewrite: Rewrite, timings: int) -> float:
        for count in range(timings):
            for recipe in (base.recipe, rewrite.recipe):
                if len(times := self._times.setdefault(recipe, [])) <= count:
                    times.append(self._trier.example_s(recipe))
        return self.speed(rewrite) / self.speed(base)
