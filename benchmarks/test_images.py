"""The `images` workload: decoding on the host starves the GPUs."""

from feedbench.suite import CaseSpec, Workload

images = Workload(
    "images",
    smoke={"examples": 16, "batch": 4, "side": 48, "crop": 28},
    quick={"examples": 48, "batch": 8, "side": 188, "crop": 112},
    full={"examples": 1024, "batch": 32, "side": 375, "crop": 224},
    whole_batches=True,
)


def dali(name, question, **options):
    """`dali_host/fit` is the function `host` in fixtures/images_dali.py. Cases with a step loop are sharded."""
    strategy, loop = name.removeprefix("dali_").split("/")
    needs = ("dali", "gpu") if strategy.startswith("gpu") else ("dali",)
    return CaseSpec(
        name, question, f"images_dali:{strategy}", endless=True, replicas=loop == "step", needs=needs, **options
    )


@images.cases(
    CaseSpec("sequential/fit", "What do decoding and augmenting cost, one image after another?"),
    CaseSpec("parallel/fit", "How far do the host's cores go?", shows_images=True),
    CaseSpec("fused/fit", "How much is saved by decoding only the crop?"),
    CaseSpec("uint8/fit", "Does normalising on the device cut the bytes to a quarter?", model="normalising_model"),
    dali("dali_host/fit", "Is DALI on the host faster than tf.data?", shows_images=True),
    dali("dali_host_tfrecord/fit", "Does it matter whether DALI reads RecordIO or TFRecord?"),
    dali("dali_host_sharded/step", "Does a DALIDataset for each device keep them all fed?"),
    dali("dali_host_iterator/step", "The starting point: sharded DALIIterators that decode on the host"),
    dali("dali_gpu/fit", "What is gained by decoding and augmenting on the GPU?", shows_images=True),
    dali("dali_gpu_sharded/step", "Does that gain hold with a DALIDataset on each GPU?"),
    dali("dali_gpu_iterator/step", "The remedy: sharded DALIIterators that decode on their GPUs"),
)
def test_images(feed, case):
    case.measure(feed)
