"""Finds the commit that a pull request builds on, and fetches it if the checkout is shallow."""

import os
import re
from pathlib import Path

from feedbench.environments.git import GitError, commit_of, local_commit, run_git
from feedbench.model.errors import FeedbenchError
from feedbench.model.progress import ProgressCallback

_REMOTE = "origin"
_USUAL_TARGETS = (f"{_REMOTE}/HEAD", f"{_REMOTE}/main", f"{_REMOTE}/master", "main", "master")
# GitLab sets the first only where it tests the result of the merge. The second is then too old.
_GITLAB_COMMITS = ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA")


def merge_base(target: str | None, cwd: Path, say: ProgressCallback) -> str:
    """The hash of the merge base of HEAD and `target`. Without a target, the CI's variables or the usual names tell."""
    head = commit_of("HEAD", cwd)
    parents = _parents(head, cwd)
    if target is None and len(parents) == 2 and _is_githubs_merge(head):
        target = parents[0]
    target = target or _target_in_ci() or _usual_target(cwd)
    if target.startswith(("-", "+")) or re.search(r"[:*\s]", target):
        raise FeedbenchError(f"{target!r} is not a branch or a commit. Write --base main.")
    if target in parents:  # No history is needed to know that a parent is its own merge base.
        return local_commit(target, cwd) or _fetch(target, cwd, say, *["--depth=1"] * _is_shallow(cwd))

    # In a part of the history, git can take an older common ancestor for the merge base.
    whole = ["--unshallow"] * _is_shallow(cwd)
    if not (tip := local_commit(target, cwd) or local_commit(f"{_REMOTE}/{target}", cwd)):
        tip = _fetch(target.removeprefix(f"{_REMOTE}/"), cwd, say, *whole)
    elif whole and tip not in (head, *parents):
        _fetch(tip, cwd, say, *whole)
    try:
        return run_git("merge-base", head, tip, cwd=cwd)
    except GitError:
        raise FeedbenchError(f"HEAD and {target} have no common history. Name the target branch with --base.") from None


def _is_githubs_merge(head: str) -> bool:
    """Whether HEAD is the commit in which GitHub merged the pull request into its target, the first parent."""
    merging = re.fullmatch(r"refs/pull/[0-9]+/merge", os.environ.get("GITHUB_REF", ""))
    return bool(merging) and os.environ.get("GITHUB_SHA") == head


def _target_in_ci() -> str | None:
    if branch := os.environ.get("GITHUB_BASE_REF"):
        return f"{_REMOTE}/{branch}"
    return next(filter(None, map(os.environ.get, _GITLAB_COMMITS)), None)


def _usual_target(cwd: Path) -> str:
    if target := next((name for name in _USUAL_TARGETS if local_commit(name, cwd)), None):
        return target
    raise FeedbenchError("cannot tell which branch the changes go into. Name it, as in: --base main")


def _parents(commit: str, cwd: Path) -> list[str]:
    """Reads the commit itself, because a shallow checkout hides its parents from other commands."""
    header = run_git("cat-file", "commit", commit, cwd=cwd).partition("\n\n")[0]
    return re.findall(r"^parent (\w+)$", header, re.MULTILINE)


def _is_shallow(cwd: Path) -> bool:
    return run_git("rev-parse", "--is-shallow-repository", cwd=cwd) == "true"


def _fetch(ref: str, cwd: Path, say: ProgressCallback, *options: str) -> str:
    say(f"fetching {ref} from {_REMOTE}, to find the merge base")
    fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *options, _REMOTE, ref)
    try:
        run_git(*fetch, cwd=cwd, variables={"GIT_TERMINAL_PROMPT": "0"})
    except GitError as error:
        raise FeedbenchError(
            f"cannot fetch {ref} from {_REMOTE} ({error}). Check the name, or check out the whole history "
            "(on GitHub: fetch-depth: 0, on GitLab: GIT_DEPTH: 0)."
        ) from None
    return commit_of("FETCH_HEAD", cwd)
