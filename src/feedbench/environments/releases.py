"""The TensorFlow releases that a bisection chooses among."""

from pathlib import Path

from packaging.version import Version

from feedbench.environments import installer
from feedbench.environments.errors import InstallError
from feedbench.environments.parse import is_version, version_specifier
from feedbench.environments.requirements import distributions
from feedbench.model.errors import FeedbenchError
from feedbench.model.progress import ProgressCallback


def releases_between(
    good: str, bad: str, *, cwd: Path | None = None, gpu: bool = False, say: ProgressCallback | None = None
) -> list[str]:
    """Sides, oldest first. The ends are as given, so that their cached environments serve; the rest are finals.

    Where the index cannot be reached, the minor versions between the ends stand in: they may well be cached.
    """
    for end in (good, bad):
        if not is_version(end):
            raise FeedbenchError(f"{end!r} is not a TensorFlow version. Give two such as 2.15 and 2.19.1.")
    if _position(good) >= _position(bad):
        raise FeedbenchError(f"{good} is not older than {bad}. Give the older, good release first.")
    try:
        between = _from_index(good, bad, cwd or Path.cwd(), gpu)
    except InstallError as error:
        if say:
            say(f"cannot list the releases, so only minor versions are tried ({error})")
        between = _minors(Version(good), Version(bad))
    return [good, *between, bad]


def _position(end: str) -> Version:
    """A minor version means its newest patch, so it sorts after all of them."""
    return Version(f"{end}.99999" if end.count(".") == 1 else end)


def _from_index(good: str, bad: str, cwd: Path, gpu: bool) -> list[str]:
    """Asks uv for the newest release below the last one found, which honours its mirrors and credentials."""
    names = distributions(gpu)

    def newest(specifier: str, *options: str) -> Version | None:
        versions = (installer.newest(name + specifier, *installer.ANY_PYTHON, *options, cwd=cwd) for name in names)
        return next(filter(None, versions), None)

    if newest("") is None:
        raise InstallError("the package index shows no TensorFlow")
    low, high = newest(version_specifier(good)), newest(version_specifier(bad))
    if low is None or high is None:
        raise FeedbenchError(f"the package index has no TensorFlow {bad if low else good}. The newest is {newest('')}.")
    if low == high:
        raise FeedbenchError(f"{good} and {bad} are the same release, {low}. Give an older good one.")
    found: list[Version] = []
    while (earlier := newest(f">{low},<{high}", "--prerelease=disallow")) and earlier < high:
        found.append(high := earlier)
    return [str(version) for version in reversed(found)]


def _minors(good: Version, bad: Version) -> list[str]:
    if good.major != bad.major:
        return []
    return [f"{good.major}.{minor}" for minor in range(good.minor + 1, bad.minor)]
