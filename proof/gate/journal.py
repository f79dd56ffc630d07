"""Keeps each trial's result as it comes, so that an experiment carries on after an interruption."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Record = dict[str, Any]


class Journal:
    def __init__(self, experiment: str, description: str | None) -> None:
        """Reads the command line, which is the same for every experiment."""
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("folder", type=Path)
        parser.add_argument("--table", action="store_true", help="only print what has been measured")
        args = parser.parse_args()
        self.shared: Path = args.folder.absolute()
        self.folder = self.shared / experiment
        self.folder.mkdir(parents=True, exist_ok=True)
        self.measures = not args.table
        self._file = self.folder / "records.jsonl"
        self._file.touch()
        self.records: list[Record] = list(map(json.loads, self._file.read_text().splitlines()))

    def trial(self, run: Callable[[], Record], **key: object) -> None:
        """Runs a trial unless it has a record. `s` is its wall time, unless it gives its own."""
        if not self.select(**key):
            began = time.monotonic()
            result = run()
            self.records.append({**key, "s": round(time.monotonic() - began, 1), **result})
            with self._file.open("a") as file:
                print(json.dumps(self.records[-1]), file=file)
            print(json.dumps(self.records[-1]), file=sys.stderr, flush=True)

    def select(self, **key: object) -> list[Record]:
        return [record for record in self.records if key.items() <= record.items()]


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*cells: str) -> str:
    return f"{row(*cells)}\n{'|---' * len(cells)}|"
