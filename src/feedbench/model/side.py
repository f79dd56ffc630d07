"""A side is one of the things that are measured in turns: a Python, its variables and a copy of the code."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Side:
    label: str
    python: str
    env: tuple[tuple[str, str], ...] = ()
    repository: str | None = None
    """The top of the user's git work tree."""
    tree: str | None = None
    """The exported copy of `commit`, which stands in for `repository`."""
    commit: str | None = None

    def locate(self, path: Path) -> Path:
        """Where this side keeps `path`: in its tree if the path is in the repository, else where it is."""
        if self.repository is None or self.tree is None:
            return path
        # git names the top with its links resolved, while the path may have been reached through one.
        for spelling in (path, path.resolve()):
            if spelling.is_relative_to(self.tree):
                return path
            if spelling.is_relative_to(self.repository) and ".." not in spelling.parts:
                return Path(self.tree, spelling.relative_to(self.repository))
        return path
