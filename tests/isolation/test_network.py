"""A job reaches its own servers and nothing else, unless the user allows it."""

import socket
import tempfile

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from feedbench.isolation.network import host_in_query
from feedbench.process.worker_handle import WorkerError
from support.mock_services import web_server
from support.systems import NAMESPACES, NEITHER, System

live = pytest.mark.tensorflow


@pytest.fixture
def server():
    with web_server() as serving:
        yield serving


@live
@pytest.mark.parametrize("child", [False, True], ids=["the job", "a child program"])
def test_the_error_names_the_address_the_option_and_the_set_ups(run_job, system, server, child):
    job = f"import urllib.request; urllib.request.urlopen({server.url!r})"
    job = f"subprocess.run([sys.executable, '-S', '-c', {job!r}], check=True)" if child else job
    with pytest.raises(WorkerError) as error:
        run_job(system, job)
    assert f"tried to reach 127.0.0.1:{server.port}, but it has no network" in error.value.summary
    assert "--network" in error.value.summary and "once in each worker" in error.value.summary
    assert server.received == []
    run_job(system, job, network=True)
    assert server.received


@live
def test_a_host_is_named_as_the_job_named_it(run_job, system):
    with pytest.raises(WorkerError, match=r"tried to reach tracker\.invalid, but"):
        run_job(system, 'socket.create_connection(("tracker.invalid", 443))')


@live
def test_a_job_that_goes_on_gets_a_warning_and_no_datagram_arrives(run_job, system):
    with socket.socket(type=socket.SOCK_DGRAM) as metrics, socket.create_server(("127.0.0.1", 0)) as tracker:
        metrics.bind(("127.0.0.1", 0))
        job = f"""
            import contextlib
            sender, address = socket.socket(type=socket.SOCK_DGRAM), {metrics.getsockname()!r}
            for attempt in (
                lambda: socket.create_connection({tracker.getsockname()!r}),
                lambda: sender.sendto(b"loss", address),
                lambda: sender.sendmsg([b"loss"], [], 0, address),
                lambda: (sender.connect(address), sender.send(b"loss")),
            ):
                with contextlib.suppress(OSError):
                    attempt()
        """
        warnings = run_job(system, job)
        assert any(f"tried to reach 127.0.0.1:{tracker.getsockname()[1]}, and went on" in each for each in warnings)
        with pytest.raises(BlockingIOError):
            metrics.recv(10, socket.MSG_DONTWAIT)


@live
def test_a_database_on_a_unix_socket_counts_as_the_network(run_job, system):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as database:
        database.bind(path := f"{folder}/database")
        database.listen()
        database.setblocking(False)
        job = f"socket.socket(socket.AF_UNIX).connect({path!r})"
        with pytest.raises(WorkerError, match=f"tried to reach {path}, but"):
            run_job(system, job)
        with pytest.raises(BlockingIOError):
            database.accept()
        run_job(system, job, network=True)
        database.accept()[0].close()


@live
@pytest.mark.versions
def test_the_job_reaches_its_own_servers(run_job, system):
    job = """
        import multiprocessing
        listening = socket.create_server(("localhost", 0))
        connect = f"import socket; socket.create_connection(('127.0.0.1', {listening.getsockname()[1]}))"
        subprocess.run([sys.executable, "-S", "-c", connect], check=True)
        with multiprocessing.get_context("fork").Manager() as manager:
            assert manager.dict(a=1)["a"] == 1
        service = tf.data.experimental.service
        dispatcher = service.DispatchServer()
        worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
        assert len(list(tf.data.Dataset.range(3).apply(service.distribute("parallel_epochs", dispatcher.target)))) == 3
    """
    assert not [each for each in run_job(system, job) if "tried to reach" in each]


@live
def test_no_isolation_does_not_allow_the_network(run_job, server):
    with pytest.raises(WorkerError, match="--network"):
        run_job(NEITHER, f"import urllib.request; urllib.request.urlopen({server.url!r})", isolation=False)
    assert server.received == []


@live
def test_a_namespace_keeps_the_job_off_the_network_without_seccomp(run_job, server):
    with pytest.raises(WorkerError, match=r"The job has no network\. To allow that, use --network"):
        job = f"import urllib.request; urllib.request.urlopen({server.url!r})"
        run_job(System("namespaces without seccomp", "seccomp", "namespaces"), job)
    assert server.received == []


@live
def test_an_error_of_another_kind_does_not_mention_the_network(run_job):
    with pytest.raises(WorkerError) as error:
        run_job(NAMESPACES, "raise ValueError('boom')")
    assert error.value.summary == "ValueError: boom"


@live
def test_with_the_network_trackers_stay_off_and_only_their_callbacks_are_left_out(pool, side, scripts, server):
    name = scripts.write(f"""
import os, urllib.request
assert os.environ["WANDB_MODE"] == "disabled"
class Own(tf.keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs=None):
        urllib.request.urlopen({server.url + "/own"!r})
compiled().fit(dataset(), callbacks=[Own(), tf.keras.callbacks.RemoteMonitor({server.url!r})])
""")
    found = scripts.examine(pool, side, name, floor=True, network=True)
    assert "the callback RemoteMonitor was left out, because it reports to a server" in found.case.warnings
    assert set(server.received) == {"/own"}


@seed(1)
@given(st.lists(st.from_regex(r"[a-z0-9-]{1,63}", fullmatch=True), min_size=1, max_size=4), st.binary(max_size=60))
def test_the_host_of_a_query_is_read_and_other_bytes_give_printable_text(labels, noise):
    question = b"".join(bytes([len(label)]) + label.encode() for label in labels) + b"\0\0\1\0\1"
    assert host_in_query(bytes(12) + question) == ".".join(labels)
    assert host_in_query(noise).isprintable()
