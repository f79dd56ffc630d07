import pytest

from feedbench.process.worker_handle import WorkerError
from support.measuring import pipeline, surveyed
from support.scripts import run_script

pytestmark = pytest.mark.tensorflow


@pytest.fixture(scope="module")
def found(side, tmp_path_factory):
    return run_script("resident_training.py", side, tmp_path_factory.mktemp("resident"))


@pytest.mark.versions
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("plain", [8] * 10 + [3]),
        ("with XLA", [8] * 10 + [3]),
        ("whole batches", [8, 8]),
        ("fewer rows than a batch", [5]),
    ],
)
def test_every_epoch_has_each_example_once_and_keeps_the_short_last_batch(found, name, sizes):
    for epoch in found[name]:
        assert [len(batch) for batch in epoch] == sizes
        assert sorted(row for batch in epoch for row in batch) == list(range(sum(sizes)))


@pytest.mark.parametrize("way", ["plain", "with XLA"])
def test_examples_move_between_batches_from_epoch_to_epoch(found, way):
    first, second = found[way]

    assert set(first[0]) not in map(set, second)


@pytest.mark.versions
@pytest.mark.parametrize("way", ["plain", "with XLA"])
def test_the_same_order_gives_the_same_loss_as_fit(found, way):
    resident, fit = found["losses"][way]

    assert resident == pytest.approx(fit, rel=1e-4)
    assert resident != pytest.approx(found["losses"]["other order"], rel=1e-3)


@pytest.mark.versions
@pytest.mark.parametrize("way", ["plain", "with XLA"])
def test_fit_on_resident_data_keeps_its_loss_callbacks_and_validation(found, way):
    fit = found["fit"][way]
    (first, second), (resident, from_host, validated) = fit["epochs"], fit["losses"]

    assert first != second and sorted(row for batch in second for row in batch) == list(range(83))
    assert fit["steps"] == 22
    assert [resident, validated] == pytest.approx([from_host] * 2, rel=1e-4)
    assert fit["logged"][0] == pytest.approx(fit["logged"][1])


def test_data_that_does_not_fit_the_device_is_refused(pool, side):
    with pytest.raises(WorkerError, match=r"keeping the data on /.PU:\d needs 1,500,000.00 GB.*prefetch_to_device"):
        surveyed(pool, side, pipeline("bad_pipelines:petabyte_resident", loop="graph"))
