"""sd-server, of stable-diffusion.cpp: images and video."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from modelyard.delivery.backend import Contract
from modelyard.kcpps.assets import LORA_SUFFIXES, Asset, local_path
from modelyard.kcpps.config import Kcpps
from modelyard.kcpps.legacy import CPU_DEVICE
from modelyard.kcpps.values import Values
from modelyard.local.engines import routes
from modelyard.local.engines.command import CommandLine, checking, flag_named_after
from modelyard.local.engines.engine import Engine, Launch, Setup
from modelyard.local.engines.model_files import find_file, link, require_file
from modelyard.local.engines.sd.models import add_models
from modelyard.protocols.call import Call
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.media.sd_server import AppliedLora, add_loras, fill_in_defaults

_NAMED_TEXTS = (
    *("sampling_method", "high_noise_sampling_method", "scheduler", "rng", "sampler_rng", "prediction"),
    *("lora_apply_mode", "cache_mode", "cache_option"),
)
_TEXTS = {
    **{key: flag_named_after(key) for key in _NAMED_TEXTS},
    "sdvaeformat": "--vae-format",
    "sdparamsbackend": "--params-backend",
    "sdsplitmode": "--split-mode",
    "sdtensortyperules": "--tensor-type-rules",
    "sdmodelargs": "--model-args",
    "sdloglevel": "--log-level",
}
_SWITCHES = {
    "sdflashattention": "--fa",
    "sddiffusionflashattention": "--diffusion-fa",
    "sdoffloadcpu": "--offload-to-cpu",
    "sdsageattention": "--sage-attn",
    "sdcircular": "--circular",
    "sdcircularx": "--circularx",
    "sdcirculary": "--circulary",
}
_QUANTISATIONS = {1: "q8_0", 2: "q4_0"}
# Of `gendefaults`: KoboldCpp's other spellings, and those that sd-server takes at start, for every route.
_SPELLINGS = {
    **dict.fromkeys(("sampler", "sampling-method"), "sampler_name"),
    "cfg-scale": "cfg_scale",
    "flow-shift": "flow_shift",
    "guidance": "distilled_guidance",
    "timestep-shift": "shifted_timestep",
}
_STARTING_DEFAULTS = {
    **{key: flag_named_after(key) for key in ("width", "height", "steps", "cfg_scale", "clip_skip")},
    **{key: flag_named_after(key) for key in ("flow_shift", "eta", "seed")},
    "distilled_guidance": "--guidance",
    "shifted_timestep": "--timestep-shift",
}


class SdServer(Engine):
    name = "stable-diffusion.cpp"
    scope = "image"
    # It has no /health, and refuses every LoRA until it has been asked to list them.
    probe_path = "/sdapi/v1/loras"
    has_open_routes = True

    def __init__(self, lora_files: Mapping[Asset, Path | None] | None = None) -> None:
        self._lora_files = lora_files or {}

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            command = CommandLine(config, setup)
            values = command.values
            command.arguments += ["--listen-ip", setup.host, "--listen-port", str(setup.port)]
            add_models(command)
            _add_loras(command)
            _add_placement(command)
            _add_precision(command)
            command.counts({"sdthreads" if values.positive("sdthreads") else "threads": "--threads"})
            command.texts(_TEXTS)
            command.switches(_SWITCHES)
            command.numbers({"sdpulididweight": "--pulid-id-weight"})
            if values.positive("sdtiledvae"):
                command.add("sdtiledvae", "--vae-tiling")
            command.prefer("--seed", -1)  # its own is 42: each prompt would always give the same image
            defaults = Values(_defaults(config))
            for key, flag in _STARTING_DEFAULTS.items():
                if (number := defaults.number(key)) is not None:
                    command.add("gendefaults", flag, number)
            command.cannot_express("sdvaeauto", "sdclamped", "sdclampedsoft")
            return command.finish()

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        with checking(config):
            loras = _applied_loras(config)
        overwrites = bool(config.values.flag("gendefaultsoverwrite"))
        defaults = (partial(fill_in_defaults, _defaults(config), overwrites),) if injects_defaults else ()
        edits = (*defaults, partial(_apply_loras, self._lora_files, loras))
        return Contract(config.id, routes.SD_SERVER, edits=edits)

    def having_read(self, config: Kcpps) -> Engine:
        return SdServer({asset: find_file(config, asset) for asset in config.assets.get("sdlora", ())})

    def context_size(self, config: Kcpps) -> None:
        return None


def _add_precision(command: CommandLine) -> None:
    values = command.values
    if kind := values.text("type") or _QUANTISATIONS.get(values.integer("sdquant") or 0):
        command.add("sdquant", "--type", kind)
    direct = values.text("sdconvdirect")
    if direct in ("vaeonly", "full") or values.flag("sdvaeconvdirect"):
        command.add("sdconvdirect", "--vae-conv-direct")
    if direct == "full" or values.flag("sddiffusionconvdirect"):
        command.add("sdconvdirect", "--diffusion-conv-direct")


def _add_placement(command: CommandLine) -> None:
    values = command.values
    backends = values.texts("sdbackend") or (["cpu"] if values.flag("usecpu") else [])
    for key, part, old_flag in (
        ("sdvaedevice", "vae", "--vae-on-cpu"),
        ("sdclipdevice", "te", "--clip-on-cpu"),
    ):
        if values.integer(key) == CPU_DEVICE:
            if not command.knows("--backend"):
                command.add(key, old_flag)
            elif not backends or all("=" in each and not each.startswith(part) for each in backends):
                backends.append(f"{part}=cpu")
        elif values.positive(key):
            command.cannot_express(key)
    if backends:
        command.add("sdbackend" if values.has("sdbackend") else "usecpu", "--backend", ",".join(backends))
    command.cannot_express("sdmaingpu")
    if gibibytes := values.number("sdmaxvram") or (values.positive("sdvramlimit") or 0) / 1024:
        command.add("sdmaxvram", "--max-vram", gibibytes)
    if values.flag("sdautofit"):
        command.add("sdautofit", "--auto-fit", *(["on"] if command.takes_on_or_off("--auto-fit") else []))
    if values.texts("sdrpcservers") and command.is_allowed("sdrpcservers", "sends work to other machines"):
        command.texts({"sdrpcservers": "--rpc-servers"})


def _is_one_lora(asset: Asset) -> bool:
    return asset.name.lower().endswith(LORA_SUFFIXES)


def _add_loras(command: CommandLine) -> None:
    """sd-server takes one folder of LoRAs, so those from several places are gathered into one."""
    config, gathered = command.config, command.setup.scratch / "loras"
    folders = [local_path(written, config.file.parent) for written in command.values.texts("sdloramodeldir")]
    files: dict[Path, Path] = {}
    for asset in config.assets.get("sdlora", ()):
        if _is_one_lora(asset):
            files[Path(asset.name)] = require_file(config, asset)
        else:
            folders.append(require_file(config, asset))
    if len(folders) == 1 and not files:
        command.add("sdloramodeldir", "--lora-model-dir", folders[0])
    elif folders or files:
        offered = {file.relative_to(folder): file for folder in folders for file in folder.rglob("*")}
        for name, file in (offered | files).items():
            if name.suffix.lower() in LORA_SUFFIXES:
                link(file, gathered / name)
        command.add("sdlora", "--lora-model-dir", gathered)


def _applied_loras(config: Kcpps) -> dict[Asset, float]:
    """The LoRAs listed as files, with their strengths. Those in a folder are available but not applied."""
    scales = config.values.numbers("sdloramult") or [1.0]
    return {
        asset: scales[index] if index < len(scales) else scales[0]
        for index, asset in enumerate(config.assets.get("sdlora", ()))
        if _is_one_lora(asset)
    }


def _defaults(config: Kcpps) -> dict[str, Any]:
    written = {key: value for key, value in config.gendefaults.items() if value is not None}
    return {own: written[other] for other, own in _SPELLINGS.items() if other in written} | written


def _apply_loras(files: Mapping[Asset, Path | None], loras: dict[Asset, float], exchange: Exchange) -> None:
    add_loras(
        [AppliedLora(it.name, str(files.get(it) or it.path), scale) for it, scale in loras.items()], exchange
    )
