"""`feedbench versus`: measure sides interleaved, and judge each against the first."""

import argparse
from dataclasses import replace

from feedbench.cli.sides import add_side_options, check_side_options, measure_sides, side_of
from feedbench.cli.storage import add_storage_option, open_store
from feedbench.environments.build import validate
from feedbench.model.errors import FeedbenchError
from feedbench.report.sides import distinct

MOST_SIDES = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] SIDE SIDE... [-- pytest arguments]"
    parser.add_argument(
        "sides",
        nargs="+",
        metavar="SIDE",
        help='a TensorFlow version (2.15), requirements ("2.16 keras==3.3.3"), a Python, git:REF or env:NAME=VALUE',
    )
    add_side_options(parser)
    add_storage_option(parser)
    parser.epilog = "It measures the built-in suite, unless tests are named: feedbench versus 2.15 2.22 -- tests/"


def run(args: argparse.Namespace) -> int:
    if not 2 <= len(args.sides) <= MOST_SIDES:
        raise FeedbenchError(f"give from 2 to {MOST_SIDES} sides, as in: feedbench versus 2.15 2.22 -- -k conv")
    check_side_options(args)
    for text in args.sides:
        validate(text)
    labels = distinct(args.sides)
    sides = [replace(side_of(text, args), label=label) for text, label in zip(args.sides, labels, strict=True)]
    return measure_sides(sides, args, open_store(args).root, result=args.json)
