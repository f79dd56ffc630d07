"""`feedbench envs`: the environments and commits that `versus` and `bisect` have cached."""

import argparse
from pathlib import Path

from feedbench.environments import cache
from feedbench.model.errors import FeedbenchError
from feedbench.store.files import write_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["list", "clear"], default="list", help="default: list")
    parser.add_argument("names", nargs="*", default=[], metavar="NAME", help="what to clear (default: everything)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the list to this file")


def run(args: argparse.Namespace) -> int:
    if args.action == "list":
        if args.names:
            raise FeedbenchError("`feedbench envs list` takes no names. To delete some: feedbench envs clear NAME")
        _list(args.json)
    elif args.json:
        raise FeedbenchError("--json goes with `feedbench envs list`, not with clear.")
    else:
        _clear(args.names)
    return 0


def _list(json_file: Path | None) -> None:
    sized = [(entry, cache.size_bytes(entry)) for entry in cache.entries()]
    if json_file:
        rows = [{**vars(entry), "path": str(entry.path), "size_bytes": size} for entry, size in sized]
        write_json(json_file, {"format": 1, "folder": str(cache.folder()), "entries": rows})
    width = max((len(entry.name) for entry, _ in sized), default=0)
    for entry, size in sized:
        print(f"{entry.name:<{width}}  {size / 2**20:>6,.0f} MiB  {entry.created[:10]}  {entry.description}")
    print(f"{len(sized) or 'Nothing'} cached in {cache.folder()}")
    if unfinished := cache.unfinished():
        print(f"Unfinished (being made, or left by a killed job): {', '.join(sorted(unfinished))}")


def _clear(names: list[str]) -> None:
    known = {entry.name for entry in cache.entries()} | cache.unfinished()
    if unknown := [name for name in names if name not in known]:
        raise FeedbenchError(f"nothing is cached as {', '.join(unknown)}. `feedbench envs` lists the names.")
    if not known:
        print(f"Nothing cached in {cache.folder()}")
    busy = []
    for name in sorted(set(names) or known):
        if cache.remove(name):
            print(f"removed {name}")
        else:
            busy.append(name)
    if busy:
        raise FeedbenchError(f"another job is making {', '.join(busy)}. Try again when it has finished.")
