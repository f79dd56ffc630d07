"""Locates the built-in suite, projects and installed packages."""

from pathlib import Path

CACHE_RECORD = "feedbench-entry.json"
"""Marks a cached environment or commit."""
PROJECT_TOP_MARKS = (".git", "pyproject.toml", "setup.py")

_PROJECT_MARKS = (*PROJECT_TOP_MARKS, "setup.cfg", "tox.ini", "pytest.ini", "pytest.toml")
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def project_of(path: Path) -> Path:
    """The nearest folder that is marked as a project. Unlike pytest's root, it does not move with the arguments."""
    folder = path if path.is_dir() else path.parent
    for each in (folder, *folder.parents):
        if is_suite(each) or any((each / mark).exists() for mark in _PROJECT_MARKS):
            return each
    return folder


def suite_root() -> Path:
    """The folder that holds `benchmarks/`: in the package if it came from a wheel, else the checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_suite" if (package / "_suite").is_dir() else package.parents[1]


def is_suite(folder: Path) -> bool:
    """Whether the folder holds a copy of the suite, which need not be the installed one."""
    return (folder / "benchmarks" / "test_conv.py").is_file() and (folder / "fixtures" / "resident.py").is_file()


def within_packages(path: Path) -> Path | None:
    """The part of an installed file's path that follows the folder of the packages."""
    return next((path.relative_to(folder) for folder in path.parents if folder.name in _PACKAGE_FOLDERS), None)


def is_installed(path: Path) -> bool:
    """Whether the path is in an installed package."""
    return not _PACKAGE_FOLDERS.isdisjoint(path.parts)
