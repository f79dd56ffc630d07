"""A watched job does what it does alone."""

import os
import signal
import sys

import pytest

from support.watching import WATCH

SIGNALLED = """
got = []
signal.signal(signal.SIGTERM, lambda *_: got.append(1))
signal.signal(signal.SIGUSR1, lambda *_: sys.exit(10 + len(got)))
train(3)
print("ready", flush=True)
while not got:
    time.sleep(0.01)
print("signalled", flush=True)
time.sleep(60)
"""


def plain_and_watched(job, source):
    """Neither is a fork of the tests' server, whose open files a job would inherit."""
    job.write(source)
    return (job.project.run(*before, sys.executable, "train.py") for before in ((), (*WATCH, "--")))


@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit(7)",
        "os._exit(9)",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "next(torch.loader(1 / 0 for _ in 'a'))",
        "import threading; print(sys.path, sys.argv, threading.enumerate()[1:])",
        "print(min(time.sleep(0.01) or len(os.listdir('/proc/self/fd')) for _ in range(50)))",
    ],
)
def test_the_output_and_the_exit_status_are_the_jobs_own(job, ending):
    plain, watched = plain_and_watched(job, f"train(12)\nprint('out', flush=True)\n{ending}")
    assert (watched.returncode, watched.stdout) == (plain.returncode, plain.stdout)
    assert watched.stderr.startswith(plain.stderr)


def test_a_failed_import_of_a_framework_looks_as_it_does_alone(job):
    job.project.write("jax.py", "raise ImportError('no jaxlib')")
    plain, watched = plain_and_watched(job, "import jax")
    assert watched.stderr.startswith(plain.stderr) and "no jaxlib" in plain.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to watch alone", "to the whole group"])
def test_a_signal_reaches_the_job_once(job, send):
    process = job.start(SIGNALLED)
    assert process.stdout.readline() == "ready\n"
    send(process.pid, signal.SIGTERM)
    assert process.stdout.readline() == "signalled\n"
    process.send_signal(signal.SIGUSR1)
    assert process.wait(60) == 11


def test_an_error_of_a_signal_handler_reaches_the_job_from_inside_the_observer(job):
    done = job.watch("""
        def expired(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, expired)
        for _ in range(30):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.003)
                for _ in torch.loader(range(10**7)):
                    torch.autograd.backward()
                sys.exit("the error was lost")
            except TimeoutError:
                pass
    """)
    assert done.returncode == 0 and "observer is off" not in done.stderr, done.output


def test_the_users_own_sitecustomize_still_runs(job):
    job.project.write("site/sitecustomize.py", "NAME = 'own'")
    source = "import sitecustomize\nprint(sitecustomize.NAME)\ntrain(12)"
    done = job.watch(source, env={"PYTHONPATH": str(job.project.root / "site")})
    assert done.stdout == "own\n" and "12 steps" in done.stderr


@pytest.mark.parametrize(
    "broken", ["ledger.Ledger._switch", "ledger.Ledger._trained", "recording._Record._take_sample"]
)
def test_an_error_in_the_observer_costs_one_line_and_no_batch(job, broken):
    module, owner, name = broken.split(".")
    done = job.watch(f"""
        seen = []
        for number in torch.loader(batches(20)):
            seen.append(number)
            if number == 5:
                setattr(sys.modules["_feedbench_observer.{module}"].{owner}, "{name}", None)
            torch.autograd.backward()
        print(seen)
    """)
    assert (done.returncode, done.stdout) == (0, f"{list(range(20))}\n")
    assert done.stderr.count("feedbench: the observer is off, and the job goes on: TypeError") == 1
    assert "Traceback" not in done.stderr


def test_an_old_tensorflow_is_named_and_the_job_goes_on(job):
    job.project.write("tensorflow.py", "__version__ = '2.12.1'")
    done = job.watch("import tensorflow\nprint('done')")
    assert (done.returncode, done.stdout) == (0, "done\n")
    assert "it needs TensorFlow 2.15 or later, and the job has 2.12.1" in done.stderr


def test_a_job_that_deletes_the_record_keeps_its_exit_status(job):
    done = job.watch("import shutil\ntrain(12)\nshutil.rmtree('reports')\ntrain(12)\nprint('done')")
    assert (done.returncode, done.stdout) == (0, "done\n") and "Traceback" not in done.stderr


def test_no_word_of_the_command_or_its_variables_is_stored(job):
    job.write("train(12)")
    words = ("--json", "run.json", "--", sys.executable, "train.py", "--password", "quokka-wombat")
    assert job.project.feedbench("watch", *words, env={"API_KEY": "quokka-numbat"}).returncode == 0
    assert not [path for path in job.project.root.rglob("*.json*") if "quokka" in path.read_text()]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "no command to watch"),
        (("python", "train.py"), "go after --"),
        (("--", "no-such-program"), "cannot run no-such-program"),
        (("--limit", "time=5%", "--", "true"), "Add --compare"),
        (("--name", "a/b", "--", "true"), "cannot hold"),
        (("--json", "torch", "--", "touch", "ran"), "it is a folder"),
    ],
)
def test_bad_input_is_refused_before_the_job_runs(job, words, message):
    done = job.project.feedbench("watch", *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
    assert not list(job.project.root.glob("reports/watched/*")) and not (job.project.root / "ran").exists()
