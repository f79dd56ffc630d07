"""Times `feedbench report` on a year of nightly runs of 100 cases, from the start of its process to the written page.

    python proof/report_scaling.py [--days 365] [--cases 100] [--gpus 0]

The runs are the tests' seeded ones, saved through the store. With GPUs, each case also has a utilisation series per
device and a timeline. Exit status 1 if the page takes more than 20 s or 10 MB.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from feedbench.store.store import Store

MOST_S = 20
MOST_BYTES = 10_000_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--gpus", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        _fill(store, args.days, args.cases, args.gpus)
        stored_bytes = sum(path.stat().st_size for path in store.root.rglob("*.json"))
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "feedbench", "report", "--storage", folder], check=True)
        took_s = time.perf_counter() - began
        page = (store.root / "report.html").read_bytes()
    drawn = page.count(f"<figcaption>{args.days:,} runs,".encode())
    print(f"{args.days} runs of {args.cases} cases, {stored_bytes / 1e6:.0f} MB saved; {drawn} full histories drawn")
    print(f"{took_s:.1f} s (at most {MOST_S}), {len(page) / 1e6:.1f} MB (at most {MOST_BYTES / 1e6:.0f})")
    return int(took_s > MOST_S or len(page) > MOST_BYTES or drawn != args.cases)


def _fill(store: Store, days: int, cases: int, gpus: int) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
    builders = importlib.import_module("support.runs")
    for day, run in enumerate(builders.nightly_history(days, cases, gpus)[0]):
        saved = store.save(builders.all_unchanged(run), "nightly")
        if day % 90 == 0:
            store.accept(saved)


if __name__ == "__main__":
    sys.exit(main())
