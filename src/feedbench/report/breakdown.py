"""The parts of an epoch, and a script's calls, in words. The terminal and the HTML page use the same ones."""

from feedbench.model.pipeline import ScriptCalls

_PARTS = {
    "input": "waiting for input",
    "overhead": "per-step overhead",
    "step": "the step",
    "between": "the code between passes",
}
_MOST_CALLS = 6


def part_name(part: str, emulated: bool) -> str:
    return "the emulated step" if emulated and part == "compute" else _PARTS.get(part, part)


def bound_name(part: str, emulated: bool) -> str:
    return "its input" if part == "input" else part_name(part, emulated)


def script_sentences(script: ScriptCalls) -> list[str]:
    sentences = [f"Measured: {script.measured}."] if script.measured else []
    if others := script.others:
        more = f", and {len(others) - _MOST_CALLS} more" if len(others) > _MOST_CALLS else ""
        sentences.append(f"Also seen: {', '.join(map(str, others[:_MOST_CALLS]))}{more}.")
    times = {1: "once", 2: "twice"}.get(script.set_ups, f"{script.set_ups} times")
    return [*sentences, f"The script's set-up ran {times}."]
