"""Finds the GPUs that CUDA_VISIBLE_DEVICES makes visible, without starting CUDA."""

import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import pynvml

from feedbench.model.reading import Unavailable
from feedbench.nvml.device import ask, start


@dataclass(frozen=True)
class _Card:
    uuid: str
    model: str | Unavailable
    usable: tuple[str, ...]
    """Its own UUID, or under MIG those of its instances."""


def visible_gpus() -> list[str]:
    """One CUDA_VISIBLE_DEVICES value for each visible GPU or MIG instance, in the variable's order.

    The values are UUIDs, except with mixed GPU models. CUDA numbers those fastest first, an order that NVML does not
    know, so an index is passed on unchanged. A worker's CUDA resolves it as this process's would.
    """
    if start():
        return []
    count = ask("count", pynvml.nvmlDeviceGetCount)
    cards = [] if isinstance(count, Unavailable) else [_card(index) for index in range(count)]
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    if mask is None:
        return [uuid for card in cards if card for uuid in card.usable]

    resolve = _by_uuid if mask.lstrip().startswith(("GPU-", "MIG-")) else _by_index
    visible: list[str] = []
    for entry in mask.split(","):
        resolved = resolve(entry.strip(), cards)
        if resolved is None:  # CUDA ignores everything from the first invalid entry on.
            break
        if set(resolved) & set(visible):  # CUDA refuses a list that names a GPU twice.
            return []
        visible += resolved
    return visible


def _by_index(entry: str, cards: list[_Card | None]) -> tuple[str, ...] | None:
    digits = re.match(r"[0-9]{1,9}", entry)  # CUDA reads "0x" as 0.
    if not digits or (index := int(digits[0])) >= len(cards):
        return None
    if len({card.model for card in cards if card}) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return (str(index),)
    card = cards[index]
    return card.usable if card else ()


def _by_uuid(entry: str, cards: list[_Card | None]) -> tuple[str, ...] | None:
    working = [card for card in cards if card]
    if entry.startswith("MIG-GPU-"):  # The format of drivers before 470: MIG-<GPU's UUID>/<instance>/<slice>.
        return (entry,) if any(entry.startswith(f"MIG-{card.uuid}/") for card in working) else None
    if len(entry) <= len("GPU-"):
        return None
    named = {card.uuid: card.usable for card in working} | {uuid: (uuid,) for card in working for uuid in card.usable}
    matches = [usable for uuid, usable in named.items() if uuid.lower().startswith(entry.lower())]
    return matches[0] if len(matches) == 1 else None


def _card(index: int) -> _Card | None:
    """None for a GPU that is lost or forbidden, which still takes up its index."""
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        mig_mode = ask("MIG mode", lambda: pynvml.nvmlDeviceGetMigMode(handle)[0])
        usable = _mig_instances(handle) if mig_mode == pynvml.NVML_DEVICE_MIG_ENABLE else (uuid,)
    except pynvml.NVMLError:
        return None
    return _Card(uuid, ask("name", partial(pynvml.nvmlDeviceGetName, handle)), usable)


def _mig_instances(handle: Any) -> tuple[str, ...]:
    slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    instances = [
        ask("MIG instance", partial(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot)) for slot in slots
    ]
    return tuple(pynvml.nvmlDeviceGetUUID(instance) for instance in instances if not isinstance(instance, Unavailable))
