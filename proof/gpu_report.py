"""Runs `feedbench doctor` and the tests that need a GPU, and writes all results to one file to send to the project.

    python proof/gpu_report.py [FILE]

It needs an idle NVIDIA GPU, and a checkout that is installed with the extras `cuda` and `test`. The file is readable
JSON. It holds versions, the GPU's model and the output of failed checks, without the home folder and the host's name.
"""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from feedbench import __version__, nvml
from feedbench.model.errors import FeedbenchError, run_command
from feedbench.process.system import require_linux
from feedbench.store.files import check_writable, write_text

CHECKOUT = Path(__file__).resolve().parents[1]


def shown_and_kept(*arguments: object) -> tuple[int, str]:
    """Runs a module of this Python. Returns its exit status and its output, which is also printed as it comes."""
    command, lines = [sys.executable, "-m", *map(str, arguments)], []
    with subprocess.Popen(
        command, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
    return process.returncode, "".join(lines)


def doctor(folder: Path, gpus: int) -> dict[str, Any]:
    file = folder / "doctor.json"
    status, output = shown_and_kept("feedbench", "doctor", "--devices", min(gpus, 2), "--json", file)
    return {"status": status, **(json.loads(file.read_text()) if file.exists() else {"output": output})}


def tests(folder: Path, pytest_arguments: list[str]) -> dict[str, Any]:
    file = folder / "tests.xml"
    status, output = shown_and_kept("pytest", "tests/gpu", "-m", "gpu", "-v", f"--junitxml={file}", *pytest_arguments)
    results = [result_of(test) for test in ElementTree.parse(file).iter("testcase")] if file.exists() else []
    return {"status": status, **({"results": results} if results else {"output": output})}


def result_of(test: ElementTree.Element) -> dict[str, Any]:
    result: dict[str, Any] = {"test": test.get("name"), "outcome": "passed", "seconds": float(test.get("time", 0))}
    for part in test:
        if part.tag == "properties":
            result["figures"] = {each.get("name"): each.get("value") for each in part}
        elif part.tag in ("failure", "error", "skipped"):
            result |= {"outcome": part.tag, "detail": part.text or part.get("message")}
    return result


def without_private_names(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_private_names(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(without_private_names, value))
    if not isinstance(value, str):
        return value
    text = value.replace(f"{CHECKOUT}/", "").replace(f"{Path.home()}/", "~/")
    return re.sub(rf"\b{re.escape(platform.node() or 'HOST')}\b", "HOST", text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, default=Path("feedbench-gpu-report.json"))
    parser.add_argument("-k", metavar="EXPRESSION", help="run only the tests that match, as in pytest")
    args = parser.parse_args()
    require_linux()
    check_writable(args.file)
    if not (gpus := len(nvml.visible_gpus())):
        raise FeedbenchError("no NVIDIA GPU is visible, so nothing was checked. See whether nvidia-smi lists one.")
    report: dict[str, Any] = {"format": 1, "feedbench": __version__, "system": platform.platform(), "gpus": gpus}
    try:
        with tempfile.TemporaryDirectory() as folder:
            report["doctor"] = doctor(Path(folder), gpus)
            report["tests"] = tests(Path(folder), ["-k", args.k] if args.k else [])
    finally:
        write_text(args.file, json.dumps(without_private_names(report), indent=2) + "\n")
        print(f"\nPlease attach {args.file} to an issue of the project, whether or not the checks passed.")
    return int(bool(report["doctor"]["status"] or report["tests"]["status"]))


if __name__ == "__main__":
    sys.exit(run_command(main))
