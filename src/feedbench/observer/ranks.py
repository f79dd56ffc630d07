"""Which rank of a distributed job this process is, by the variables of its launcher."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from typing import Mapping

_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", ("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID")),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")),
    ("PMI_RANK", "PMI_SIZE", ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMI_KVS_NAME", "PMI_SIZE")),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_JOB_ID", "SLURM_STEP_ID")),
)
"""torchrun, Open MPI, MPICH and srun: the variables for the rank, for the number of ranks, and for the job."""


def rank_of(variables: Mapping[str, str]) -> tuple[str, int, str]:
    """The rank's name, the number of ranks, and a digest that all ranks of the job share. No name if it is alone."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(variables["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        if (count := sum(len(cluster.get(kind, ())) for kind in ("chief", "worker"))) > 1:
            return f"{task['type']} {task.get('index', 0)}", count, _digest(cluster)
    for rank, size, job in _LAUNCHERS:
        with contextlib.suppress(ValueError, KeyError):
            if (count := int(variables[size])) > 1:
                return f"rank {int(variables[rank])}", count, _digest([rank, *map(variables.get, job)])
    return "", 1, ""


def own_rank() -> tuple[str, int, str]:
    """As `rank_of`. The processes of `torch.multiprocessing.spawn` have no such variables."""
    found, group = rank_of(os.environ), sys.modules.get("torch.distributed")
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):  # The group has not begun, or has ended.
        if group and not found[0] and (count := group.get_world_size()) > 1:
            return f"rank {group.get_rank()}", count, _digest(["spawn", os.getppid()])
    return found


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
