"""The parts of PyTorch that the observer hooks. With it, a watched job starts in a few milliseconds."""

from types import SimpleNamespace


class _BaseDataLoaderIter:
    def __init__(self, batches, sampler=None):
        self._batches, self._index_sampler, self._auto_collation = iter(batches), sampler, sampler is not None

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._batches)


def backward():
    pass


def save(seconds):
    import time

    time.sleep(seconds)


loader = _BaseDataLoaderIter
autograd = SimpleNamespace(backward=backward)
utils = SimpleNamespace(data=SimpleNamespace(dataloader=SimpleNamespace(_BaseDataLoaderIter=_BaseDataLoaderIter)))
