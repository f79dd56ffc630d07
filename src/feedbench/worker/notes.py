"""What this process has done differently from a plain run, and that no metric shows."""

taken: dict[str, None] = {}


def add(note: str) -> None:
    taken[note] = None
