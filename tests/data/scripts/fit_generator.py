from common import BATCH, ROWS, compiled, leave_a_trace, table


def batches(x, y):
    while True:
        for start in range(0, ROWS, BATCH):
            yield x[start : start + BATCH], y[start : start + BATCH]


compiled().fit(batches(*table()), steps_per_epoch=ROWS // BATCH, epochs=2)
leave_a_trace("after")
