"""KoboldCpp's settings as llama-server's flags."""

import re
import zlib
from pathlib import Path

from modelyard.local.engines.command import CommandLine, flag_named_after
from modelyard.local.engines.flags import known_devices
from modelyard.local.engines.model_files import link
from modelyard.local.engines.remembered import remembered
from modelyard.local.machine.hardware import detect_gpus
from modelyard.local.weights.gguf_file import BadGguf, read_gguf

_UNQUANTISED = ("f32", "f16", "bf16")
_NAMED_NUMBERS = (
    *("cache_ram", "ctx_checkpoints", "n_cpu_ffn", "kv_unified_per_slot", "sse_ping_interval"),
    *("video_fps", "video_timestamp_interval", "spec_draft_p_min"),
)
_NAMED_TEXTS = ("spec_draft_type_k", "spec_draft_type_v", "lazy_mode", "mmproj_device")
_NAMED_TOGGLES = ("cont_batching", "kv_unified", "cache_idle_slots", "mmproj_auto")
_SPECULATION = {"usemtp": "draft-mtp", "draft_dflash": "draft-dflash", "draft_dspark": "draft-dspark"}


def add_threads_and_loading(command: CommandLine) -> None:
    values = command.values
    command.counts({"threads": "--threads", "blasthreads": "--threads-batch"})
    maps, locks, is_direct = (values.flag(key) for key in ("usemmap", "usemlock", "usedirectio"))
    if values.has("load_mode"):
        command.texts({"load_mode": "--load-mode"})
    elif command.knows("--load-mode"):
        mode = "+".join(word for word, is_on in (("mmap", maps), ("mlock", locks)) if is_on)
        if mode or is_direct or maps is False:
            command.add("usemmap", "--load-mode", "dio" if is_direct else mode or "none")
    else:
        if maps is False:
            command.add("usemmap", "--no-mmap")
        command.switches({"usemlock": "--mlock", "usedirectio": "--direct-io"})


def add_cpu_only(command: CommandLine) -> None:
    command.prefer("--device", "none")
    command.prefer("--n-gpu-layers", 0)


def add_devices(command: CommandLine) -> None:
    values = command.values
    if values.has("device"):
        command.texts({"device": "--device"})
    elif devices := _numbered_devices(command):
        command.add("usecuda", "--device", ",".join(devices))
    elif (main := values.integer("maingpu")) is not None and main >= 0:
        command.add("maingpu", "--main-gpu", main)
    # With no GPU there is nothing to split, and the mode "none" fails the load.
    if values.text("splitmode") not in (None, "layer") and known_devices(command.setup.binary):
        command.texts({"splitmode": "--split-mode"})
    if any(values.numbers("tensor_split")):
        command.texts({"tensor_split": "--tensor-split"})
    if values.texts("rpctargets") and command.is_allowed("rpctargets", "sends prompts to other machines"):
        command.texts({"rpctargets": "--rpc"})


def _numbered_devices(command: CommandLine) -> list[str]:
    """KoboldCpp ignores the CUDA index beside a tensor split."""
    values = command.values
    cuda = [] if values.has("tensor_split") else values.texts("usecuda")
    wanted = [f"CUDA{word}" for word in cuda if word.isdigit()]
    wanted = wanted or [f"Vulkan{word}" for word in values.texts("usevulkan")]
    if wanted and not set(wanted).issubset(known_devices(command.setup.binary) or ()):
        command.warnings.append(
            f"{', '.join(wanted)} is not among llama-server's devices, so it picks its own."
        )
        return []
    return wanted


def add_offloading(command: CommandLine) -> None:
    values = command.values
    layers = values.integer("gpulayers")
    if values.flag("usecpu"):
        add_cpu_only(command)
        _skip_fitting(command)
        return
    add_devices(command)
    if values.flag("autofit"):  # it overrides the placement that was written by hand
        command.add("autofit", "--fit", "on")
        command.counts({"autofitpadding": "--fit-target"})
    else:
        if layers is not None and layers >= 0:
            command.add("gpulayers", "--n-gpu-layers", layers)
            _skip_fitting(command)
        elif _has_no_device(command):
            _skip_fitting(command)
        command.counts({"moecpu": "--n-cpu-moe", "ffncpu": "--n-cpu-ffn"})
        command.texts({"overridetensors": "--override-tensor"})
    command.switches({"lowvram": "--no-kv-offload"})


def _has_no_device(command: CommandLine) -> bool:
    """The binary's device list is not enough: it is cached, and made without the model's environment."""
    is_remote = command.values.has("rpctargets") or "--rpc" in command.setup.extra_args
    return not is_remote and not detect_gpus({}) and known_devices(command.setup.binary) == frozenset()


def _skip_fitting(command: CommandLine) -> None:
    """Fitting reads the model an extra time, and can change only the layers on a GPU and an unset context."""
    if command.values.positive("contextsize"):
        command.prefer("--fit", "off")


def add_context(command: CommandLine) -> None:
    values = command.values
    context = values.positive("contextsize")
    command.counts({"contextsize": "--ctx-size", "batchsize": "--batch-size"})
    if physical := values.positive("ubatchsize") or values.positive("batchsize"):
        command.add("ubatchsize", "--ubatch-size", physical)
    if slots := values.positive("parallel") or values.positive("parallelrequests"):
        command.add("parallel", "--parallel", slots)
        if slots > 1 and values.flag("kv_unified") is None:
            command.prefer("--kv-unified")  # else each request gets only its slot's share of the context
    # Every saved file has `noshift: false`, and a shift drops the start of a chat silently.
    if command.config.values.flag("llama_noshift") is False and context:
        command.add("llama_noshift", "--context-shift")
        command.prefer("--n-predict", context)  # a full context no longer ends a runaway answer
    if values.flag("swa_full") or (values.flag("noswa") and not values.has("swa_full")):
        command.add("noswa", "--swa-full")
    scale, *base = values.numbers("ropeconfig") or [0]
    if scale > 0:
        command.add("ropeconfig", "--rope-freq-scale", scale)
        if base:
            command.add("ropeconfig", "--rope-freq-base", base[0])


def add_attention(command: CommandLine) -> None:
    values = command.values
    is_off = values.flag("noflashattention")
    if command.takes_on_or_off("--flash-attn"):
        if is_off:
            command.add("noflashattention", "--flash-attn", "off")
    elif is_off is False:
        command.add("noflashattention", "--flash-attn")
    both = values.text("quantkv")
    keys, cached_values = values.text("cache_type_k") or both, values.text("cache_type_v") or both
    if is_off and cached_values not in (None, *_UNQUANTISED):
        command.warnings.append("The V cache is not quantised: that needs flash attention, which is off.")
        cached_values = None
    for flag, cache_type in (("--cache-type-k", keys), ("--cache-type-v", cached_values)):
        if cache_type not in (None, "f16"):
            command.add("quantkv", flag, cache_type)


def add_metadata_overrides(command: CommandLine, model: Path) -> None:
    overrides = command.values.texts("overridekv")
    if experts := command.values.positive("moeexperts"):
        # llama-server aborts when a model has fewer experts than it is told to use, or none.
        key, _, count = remembered("experts", [model], lambda: _experts(model)).partition("=")
        if count:
            overrides.append(f"{key}=int:{min(experts, int(count))}")
        else:
            command.warnings.append('"moeexperts" is ignored: the model has no experts.')
    if command.values.flag("nobostoken"):
        overrides.append("tokenizer.ggml.add_bos_token=bool:false")
    if overrides:
        command.add("overridekv", "--override-kv", ",".join(overrides))


def _experts(model: Path) -> str:
    """`KEY=N`: the key for the number of experts in use, and how many there are. Empty if none."""
    try:
        metadata = read_gguf(model).metadata
    except BadGguf:
        return ""
    architecture = metadata.get("general.architecture")
    count = metadata.get(f"{architecture}.expert_count")
    return f"{architecture}.expert_used_count={count}" if isinstance(count, int) and count else ""


def add_projector(command: CommandLine) -> None:
    if projector := command.file("mmproj"):
        command.add("mmproj", "--mmproj", projector)
        if command.values.flag("mmprojcpu") or command.values.flag("usecpu"):
            command.add("mmprojcpu", "--no-mmproj-offload")
        command.counts({"visionmintokens": "--image-min-tokens", "visionmaxtokens": "--image-max-tokens"})


def add_lora(command: CommandLine) -> None:
    if adapter := command.file("lora"):
        scale = command.values.number("loramult")
        name = str(adapter)
        if re.search(r'[,:"]', name):  # llama-server splits the value at these, a drive's colon included
            name = f"lora-{zlib.crc32(bytes(adapter)):08x}.gguf"
            link(adapter, command.folder / name)
        if scale in (None, 1):
            command.add("lora", "--lora", name)
        else:
            command.add("lora", "--lora-scaled", f"{name}:{scale}")


def add_speculation(command: CommandLine) -> None:
    values = command.values
    kinds = values.texts("spec_type") + [kind for key, kind in _SPECULATION.items() if values.flag(key)]
    if draft := command.file("draftmodel"):
        command.add("draftmodel", "--model-draft", draft)
        layers = 0 if values.flag("usecpu") else values.integer("draftgpulayers")
        if layers is not None and layers >= 0:
            command.add("draftgpulayers", "--gpu-layers-draft", layers)
        if not kinds and "draft-simple" in (command.flags or {}).get("--spec-type", ""):
            kinds = ["draft-simple"]
    if kinds:
        command.add("spec_type", "--spec-type", ",".join(dict.fromkeys(kinds)))
    if draft or kinds:  # every saved file has the number
        flag = "--draft-max" if command.knows("--draft-max") else "--spec-draft-n-max"
        command.counts({"draftamount": flag})


def add_named_keys(command: CommandLine) -> None:
    """Keys that are named after their flag."""
    command.numbers({key: flag_named_after(key) for key in _NAMED_NUMBERS})
    command.texts({key: flag_named_after(key) for key in _NAMED_TEXTS})
    for key in _NAMED_TOGGLES:
        if (is_on := command.values.flag(key)) is not None:
            command.add(key, flag_named_after(key if is_on else f"no_{key}"))
