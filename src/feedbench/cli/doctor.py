"""`feedbench doctor`: describes this machine, and checks each metric on work with a known answer."""

import argparse
from pathlib import Path

from feedbench.doctor.render import doctor_document, doctor_text
from feedbench.doctor.self_check import examine
from feedbench.model.errors import FeedbenchError
from feedbench.model.quantities import parse_duration
from feedbench.model.side import Side
from feedbench.plugin.settings import find_python
from feedbench.process.pool import MOST_DEVICES, WorkerPool
from feedbench.process.worker_handle import Timeout
from feedbench.store import files


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--python", metavar="PATH", help="check this Python's TensorFlow")
    parser.add_argument("--devices", type=int, default=1, metavar="N", help="check the first N devices (default: 1)")
    parser.add_argument(
        "--timeout", default="10min", metavar="TIME", help="give up on a silent worker (default: 10min)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the outcome to this file")


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.devices <= MOST_DEVICES:
        raise FeedbenchError(f"--devices is {args.devices}. Give a number from 1 to {MOST_DEVICES}.")
    files.check_writable(args.json)
    with WorkerPool(args.devices, Timeout(parse_duration(args.timeout, "--timeout"), "--timeout")) as pool:
        checkup = examine(pool, Side("doctor", find_python(args.python, Path.cwd())))
    print(doctor_text(checkup))
    if args.json:
        files.write_json(args.json, doctor_document(checkup))
    return int(checkup.red)
