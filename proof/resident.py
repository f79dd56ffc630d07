"""How much faster `fit` trains from resident data than from `cache()`, with and without XLA, in alternating runs.

python proof/resident.py [ROUNDS]
"""

import sys
from dataclasses import replace

from feedbench.compare.stats.paired import speedups
from feedbench.measure.interleaving import take_turns
from feedbench.measure.measurement import Measurement
from feedbench.measure.prepared import prepare
from feedbench.model.runs import Case, Suite
from feedbench.model.side import Side
from feedbench.process.pool import WorkerPool
from feedbench.suite import built_in_cases

CACHE, RESIDENT = "records/cache/fit", "records/resident/fit"
WITH_XLA = ((False, True), (True, True), (False, False))
"""For the cache and for resident data. The first pair is that of the suite."""


def measurement_of(pool: WorkerPool, name: str, xla: bool) -> Measurement:
    case = next(case for case in built_in_cases() if case.id == name)
    pipeline = case.request(Suite("full")).pipeline
    pipeline = replace(pipeline, model_params={**pipeline.model_params, "xla": xla})
    return Measurement(prepare(pool, Side("here", sys.executable), pipeline, seeded=True, longest_pass_s=20.0))


def main(rounds: int) -> None:
    with WorkerPool() as pool:
        sides = {(name, xla): measurement_of(pool, name, xla) for name in (CACHE, RESIDENT) for xla in (False, True)}
        for number in range(rounds):
            take_turns(list(sides.values()), number, floors=False)
        cases = {key: measurement.fill(Case(key[0])) for key, measurement in sides.items()}
    for (name, xla), case in cases.items():
        print(f"{name}, XLA {xla}: {case.value('epoch_s'):.3f} s an epoch")
    for of_cache, of_resident in WITH_XLA:
        (estimate,) = speedups(cases[CACHE, of_cache], [cases[RESIDENT, of_resident]])
        assert estimate, "an interval needs two rounds"
        low, high = estimate.interval(0.05)
        print(f"XLA {of_cache} and {of_resident}: {estimate.ratio:.2f}x (95% CI {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8)
