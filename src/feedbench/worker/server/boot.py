"""Starts a fork server: `python boot.py DESCRIPTOR`. That Python needs TensorFlow, but not feedbench."""

import importlib.util
import sys
from pathlib import Path


def _load_package() -> None:
    """Loads feedbench alone. Putting its parent folder on the path would shadow this environment's packages."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry or ".").resolve() != here]
    spec = importlib.util.spec_from_file_location(
        "feedbench", here.parents[1] / "__init__.py", submodule_search_locations=[str(here.parents[1])]
    )
    assert spec and spec.loader
    sys.modules["feedbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["feedbench"])


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - Any Python version may run this file.
        sys.exit("workers need Python 3.10 or later")
    _load_package()
    from feedbench.model.tensorflow_builds import describe_conflict, installed_builds
    from feedbench.worker.server.fork_server import main

    # Before TensorFlow is imported, which a mixture of two builds may not survive.
    if conflict := describe_conflict(installed_builds()):
        sys.exit(conflict)
    main(int(sys.argv.pop()))
