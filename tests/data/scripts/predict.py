import numpy as np
from common import leave_a_trace, network, table

np.save("results/predictions.npy", network().predict(table()[0]))
leave_a_trace("after")
