"""Python runs this file as it starts, because `feedbench watch` has put this folder on PYTHONPATH.

Any version of Python may run it.
"""

import os
import sys


def _observe(package):  # type: (str) -> None
    import importlib.util

    if sys.version_info < (3, 8):
        raise RuntimeError("it needs Python 3.8 or later")
    name = "_feedbench_observer"
    spec = importlib.util.spec_from_file_location(name, os.path.join(package, "__init__.py"))
    assert spec
    sys.modules[name] = importlib.util.module_from_spec(spec)
    importlib.import_module(name + ".recording").start()


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    try:
        _observe(os.path.dirname(here))
    except Exception as error:
        sys.stderr.write("feedbench: the observer is off, and the job goes on: " + str(error) + "\n")
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # The user's own, or the distribution's.
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


_start()
