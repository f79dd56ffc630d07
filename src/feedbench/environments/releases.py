"""The TensorFlow releases that a bisection chooses among."""

from pathlib import Path

from packaging.version import Version

from feedbench.environments import installer
from feedbench.environments.parse import is_version, version_specifier
from feedbench.environments.requirements import distributions
from feedbench.model.errors import FeedbenchError, InstallError
from feedbench.model.progress import ProgressCallback


def releases_between(
    good: str, bad: str, *, cwd: Path | None = None, gpu: bool = False, say: ProgressCallback | None = None
) -> list[str]:
    """Lists `good`, the final releases in between, and `bad`, oldest first.

    `good` and `bad` stay as given, so that their cached environments are reused. If the index is unreachable, the minor
    versions in between are listed, because they may be cached.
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
    """Lists releases by asking uv for each earlier one, so that uv's mirrors and credentials apply."""

    def newest(specifier: str, *options: str) -> Version | None:
        return installer.newest_of(distributions(gpu), specifier, *options, cwd=cwd)

    if newest("") is None:
        raise InstallError("the package index shows no TensorFlow")
    low, high = newest(version_specifier(good)), newest(version_specifier(bad))
    if low is None or high is None:
        raise FeedbenchError(f"the package index has no TensorFlow {bad if low else good}. The newest is {newest('')}.")
    if low == high:
        raise FeedbenchError(f"{good} and {bad} are the same release, {low}. Give an older good one.")
    releases: list[Version] = []
    while (earlier := newest(f">{low},<{high}", "--prerelease=disallow")) and earlier < high:
        releases.append(high := earlier)
    return [str(version) for version in reversed(releases)]


def _minors(good: Version, bad: Version) -> list[str]:
    if good.major != bad.major:
        return []
    return [f"{good.major}.{minor}" for minor in range(good.minor + 1, bad.minor)]
