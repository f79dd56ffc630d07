from pathlib import Path

from common import compiled, dataset, leave_a_trace

loss = compiled().evaluate(dataset())
leave_a_trace("after")
Path("results/train.log").write_text(str(loss))
