"""Keeps the timings of the three pipelines from a finished proof, for tests/compare/test_recorded.py to replay.

python proof/gate/record.py FOLDER tests/data/timings.json.gz
"""

import argparse
import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tools import PIPELINES


def runs(folder: Path, tool: str) -> Iterator[dict[str, Any]]:
    """In the order in which they were measured. A case has one list of processes for each side."""
    for record in json.loads((folder / "records.json").read_text()):
        if record["tool"].endswith(tool):
            result = folder / tool / "{load}-{kind}-{trial}.json".format(**record)
            cases = json.loads(result.read_text(), parse_float=lambda text: float(f"{float(text):.4g}"))["cases"]
            sides = {name: [case["samples"] for case in cases if case["id"] == name] for name in PIPELINES}
            yield {"load": record["load"], "kind": record["kind"], "cases": sides}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    text = json.dumps({tool: list(runs(args.folder, tool)) for tool in ("stored", "turns")}, separators=(",", ":"))
    args.output.write_bytes(gzip.compress(text.encode(), mtime=0))
