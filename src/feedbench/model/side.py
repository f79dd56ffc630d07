"""One side of an interleaved comparison: a Python, its environment variables and a copy of the code."""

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
    """The exported copy of `commit`, which replaces `repository`."""
    commit: str | None = None

    def locate(self, path: Path) -> Path:
        """Map a path in the repository to this side's tree. Other paths are unchanged."""
        if self.repository is None or self.tree is None:
            return path
        # git resolves symbolic links in the repository's path, but `path` may contain one.
        for candidate in (path, path.resolve()):
            if candidate.is_relative_to(self.tree):
                return path
            if candidate.is_relative_to(self.repository) and ".." not in candidate.parts:
                return Path(self.tree, candidate.relative_to(self.repository))
        return path
