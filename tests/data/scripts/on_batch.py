import numpy as np
from common import BATCH, ROWS, compiled, leave_a_trace, table

model, (x, y), losses = compiled(), table(), []
for _epoch in range(2):
    order = np.random.permutation(ROWS)
    for start in range(0, ROWS, BATCH):
        rows = order[start : start + BATCH]
        losses.append(model.train_on_batch(x[rows], y[rows]))
    model.evaluate(*table(64), verbose=0)
    model.save_weights("results/model.weights.h5")
leave_a_trace("after")
