"""Keeps one comment per job on a pull request.

It needs only the standard library, so that it also works after feedbench failed to install.
"""

import hashlib
import itertools
import json
import os
import re
import urllib.error
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import Any

AUTHOR = "github-actions[bot]"
LONGEST_COMMENT_BYTES = 65_536
PAGE_SIZE = 100
TIMEOUT_S = 30
NO_SUMMARY = "## feedbench could not measure\n\nThe job's log says why.\n"
CUT = "\n\n**The rest is in the job summary.**\n"


def main() -> None:
    marker = f"<!-- feedbench {hashlib.sha256(json.dumps(job_names()).encode()).hexdigest()[:16]} -->\n"
    comments = f"issues/{os.environ['NUMBER']}/comments"
    try:
        content = {"body": body(marker)}
        if (existing := own_comment(comments, marker)) is None:
            call("POST", comments, content)
        else:
            call("PATCH", f"issues/comments/{existing}", content)
    except urllib.error.HTTPError as error:
        hint = " The job needs the permission `pull-requests: write`." if error.code in (403, 404) else ""
        print(f"::warning::feedbench could not comment (HTTP {error.code}).{hint} The verdicts are in the job summary.")
    except (OSError, HTTPException, ValueError) as error:
        print(f"::warning::feedbench could not comment ({error}). The verdicts are in the job summary.")


def job_names() -> list[str]:
    """What tells this use of the action from the others on the same pull request."""
    matrix = json.loads(os.environ["MATRIX"] or "null") or {}
    names = [os.environ["GITHUB_WORKFLOW"], os.environ["GITHUB_JOB"]]
    names += [f"{name}={value}" for name, value in sorted(matrix.items())]
    return names + [os.environ[name] for name in ("TRACK", "PROJECT") if os.environ[name] not in ("", ".")]


def body(marker: str) -> str:
    file = Path(os.environ["FOLDER"], "summary.md")
    summary = file.read_text("utf-8", "replace") if file.is_file() else NO_SUMMARY
    job = re.sub(r"[`\s]+", " ", ", ".join(job_names()))[:200]
    log = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format_map(os.environ)
    footer = f"\n\nCommit {os.environ['HEAD_COMMIT']}, job `{job}` ([log]({log})).\n"
    room = LONGEST_COMMENT_BYTES - len((marker + CUT + footer).encode())
    if len(summary.encode()) > room:  # Whole lines only: half a code span would turn a case's name into markup.
        summary = summary.encode()[:room].rpartition(b"\n")[0].decode() + CUT
    return marker + summary.rstrip() + footer


def own_comment(comments: str, marker: str) -> int | None:
    """Anyone can copy the marker into a comment, so the author must match too."""
    for page in itertools.count(1):
        listed = call("GET", f"{comments}?per_page={PAGE_SIZE}&page={page}")
        for comment in listed:
            if (comment.get("user") or {}).get("login") == AUTHOR and (comment.get("body") or "").startswith(marker):
                return int(comment["id"])
        if len(listed) < PAGE_SIZE:
            break
    return None


def call(method: str, path: str, content: dict[str, str] | None = None) -> Any:
    request = urllib.request.Request(
        f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/{path}",
        data=json.dumps(content).encode() if content else None,
        headers={"Accept": "application/vnd.github+json", "Content-Type": "application/json"},
        method=method,
    )
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['TOKEN']}")
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
        return json.load(response)


if __name__ == "__main__":
    main()
