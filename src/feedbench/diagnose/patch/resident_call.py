"""Turns a call of `fit` into one of `fit_on_device`, whose file the patch adds."""

from importlib import resources
from pathlib import Path

import libcst as cst

from feedbench.diagnose.patch.edits import space_like, with_arguments
from feedbench.diagnose.source.source_file import Unpatchable
from feedbench.diagnose.source.stage_calls import Located
from feedbench.model.rewrites import RESIDENT_FILE, Resident

IMPORT = f"from {Path(RESIDENT_FILE).stem} import fit_on_device\n"


def new_file(fit: Located, script: Path) -> dict[str, str]:
    """Its text by its path. Empty if an earlier patch has added it. Raises Unpatchable."""
    if fit.file.path.parent != script.parent:
        raise Unpatchable(f"{fit.file.path.name} could not import a new file beside it")
    path, text = script.with_name(RESIDENT_FILE), resources.files("feedbench").joinpath(RESIDENT_FILE).read_text()
    if path.exists() and path.read_bytes() != text.encode():
        raise Unpatchable(f"there is another {RESIDENT_FILE} already")
    return {} if path.exists() else {str(path): text}


def on_device(resident: Resident, call: cst.Call) -> cst.Call:
    model = cst.ensure_type(call.func, cst.Attribute).value
    by_place = [argument for argument in call.args if not argument.keyword and argument.star != "**"]
    if isinstance(model, cst.Call) or len(by_place) > 2 or any(argument.star for argument in by_place):
        raise Unpatchable("fit is called in a way that fit_on_device does not take")
    first = cst.Arg(model, comma=cst.Comma(whitespace_after=space_like(call.whitespace_before_args)))
    call = call.with_changes(func=cst.Name("fit_on_device"), args=[first, *call.args])
    return with_arguments(call, (("reshuffle", f'"{resident}"'),) if resident in ("examples", "batches") else ())
