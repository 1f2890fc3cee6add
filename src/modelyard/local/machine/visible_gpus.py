"""Which GPUs an engine may use, by the variables that CUDA and ROCm read."""

from collections.abc import Mapping, Sequence

GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def visible_to_cuda(uuids: Sequence[str], speeds: Sequence[int], environment: Mapping[str, str]) -> list[int]:
    """The indices of the cards that CUDA exposes. Cards are given in PCI order, as in `nvidia-smi`."""
    cards = list(range(len(uuids)))
    if cards and environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        cards.insert(0, cards.pop(speeds.index(max(speeds))))  # CUDA calls the fastest card 0
    return _select(cards, uuids, environment.get("CUDA_VISIBLE_DEVICES"))


def visible_to_rocm(uuids: Sequence[str], environment: Mapping[str, str]) -> list[int]:
    """The indices of the cards that ROCm exposes.

    HIP's variable, or else CUDA's, filters what ROCR's left.
    """
    cards = _select(list(range(len(uuids))), uuids, environment.get("ROCR_VISIBLE_DEVICES"))
    return _select(
        cards, uuids, environment.get("HIP_VISIBLE_DEVICES", environment.get("CUDA_VISIBLE_DEVICES"))
    )


def _select(cards: list[int], uuids: Sequence[str], written: str | None) -> list[int]:
    """Applies a device list of indices or UUID prefixes. It ends at the first invalid or repeated entry."""
    if written is None:
        return cards
    chosen: list[int] = []
    for entry in map(str.strip, written.lower().split(",")):
        if entry.isdecimal():
            named = cards[int(entry) :][:1]
        else:
            named = [
                card for card in cards if entry.startswith("gpu-") and uuids[card].lower().startswith(entry)
            ]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen
