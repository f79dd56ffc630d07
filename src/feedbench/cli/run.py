"""`feedbench run`: the built-in suite, from any folder."""

import argparse

from feedbench.cli.launch import names_tests, pytest_command, wait_for
from feedbench.cli.storage import add_storage_option, open_store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--storage DIR] [--json FILE] [pytest options]"
    parser.set_defaults(pytest_args=[], takes_pytest_options=True)
    add_storage_option(parser)
    parser.add_argument("--json", metavar="FILE", help="write the result document")
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = """\
common pytest options (`pytest --help` lists all):
  --benchmark-compare       judge against the baseline; the first run becomes it
  --benchmark-save=NAME     save the run, and accept it if nothing regressed
  --feedbench-against=2.19  judge against that TensorFlow, interleaved on this machine
  --feedbench-size=SIZE     smoke, quick (default) or full
  -k conv                   only the cases whose id holds this word"""


def run(args: argparse.Namespace) -> int:
    built_in = not names_tests(args.pytest_args)
    storage = open_store(args).root if built_in or args.storage is not None else None
    json = [f"--feedbench-json={args.json}"] if args.json else []
    return wait_for(pytest_command([*args.pytest_args, *json], storage, built_in))
