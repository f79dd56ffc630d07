"""The time to a verdict, and the memory, for an epoch of 100,000 steps and for one of 20 GB from a generator.

python proof/gate/large.py FOLDER
"""

import functools
import json
import resource
import shutil
import sys

from commands import CHECKOUT, call
from journal import Journal, Record, heading, row

CASES = ("many_steps", "large_generator")
RUNS = {"first run": {}, "unchanged": {}, "slowed": {"BAD": "1"}}
_TEST = 'def test_{0}(feed):\n    feed("gate_cases.py:{0}")\n'


def trial(journal: Journal, name: str, kind: str) -> Record:
    (project := journal.folder / name).mkdir(exist_ok=True)
    shutil.copy(CHECKOUT / "tests" / "data" / "gate_cases.py", project)
    (project / "test_large.py").write_text(_TEST.format(name))
    (project / "pytest.ini").write_text("[pytest]\n")
    call(sys.executable, "-m", "pytest", "--benchmark-compare", cwd=project, variables=RUNS[kind], may_fail=True)
    (case,) = json.loads((project / "reports" / "latest.json").read_text())["cases"]
    readings = {name: reading["value"] for name, reading in case["readings"].items()}
    return {
        "outcome": (case["verdicts"].get("example_s") or case["verdicts"]["epoch_s"])["outcome"],
        "worker_mb": round(readings["peak_rss_bytes"] / 1e6),
        "largest_mb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6),
    }


if __name__ == "__main__":
    journal = Journal("large", __doc__)
    for name in CASES if journal.measures else ():
        for kind in RUNS:
            journal.trial(functools.partial(trial, journal, name, kind), case=name, kind=kind)
    print(heading("Case", "Run", "Verdict", "Seconds", "Peak memory in MB", "Largest process so far in MB"))
    for record in journal.records:
        print(row(*(record[key] for key in ("case", "kind", "outcome", "s", "worker_mb", "largest_mb"))))
