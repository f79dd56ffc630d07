"""A user's tests whose pipelines obey environment variables."""

PIPELINES = """
    import os, time
    import numpy as np
    import tensorflow as tf

    DELAY_S = 0.004

    def _rows(dtype="float32"):
        x = np.arange(64 * 512).reshape(64, 512).astype(dtype)
        return tf.data.Dataset.from_tensor_slices((x, x[:, :1])).batch(8)

    def sized():
        return _rows(os.environ.get("DTYPE", "float32"))

    def slow(by=1):
        def batches():
            for _ in range(4):
                time.sleep(DELAY_S * by * float(os.environ.get("SLOWER", 1)))
                yield np.ones((8, 4), "float32")
        return tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec([8, 4]))

    def broken():
        return {}["no such key"]

    def stuck():
        open("stuck", "w").write(str(os.getpid()))
        time.sleep(600)
"""
TESTS = """
    def test_sized(feed):
        assert feed("knobs.py:sized", limits={"time": "100000%"}).examples == 64

    def test_slow(feed):
        feed("knobs.py:slow", limits={"time": "100000%", "epoch_s": "200%"})
"""
SIZED, SLOW = "perf/test_feed.py::test_sized", "perf/test_feed.py::test_slow"


def add_knobs(project):
    project.write("perf/knobs.py", PIPELINES)
    project.write("perf/test_feed.py", TESTS)
    return project


def outcomes(case):
    return {name: verdict["outcome"] for name, verdict in case["verdicts"].items()}
