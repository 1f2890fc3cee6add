"""The settings of llama-server that change its speed but not its answers.

Each is the user's, if a config or extra arguments speak of it; else what `modelyard tune` found; else our
default; else the engine's.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from modelyard.local.engines.command import CommandLine
from modelyard.local.engines.flags import known_devices
from modelyard.local.machine.processors import physical_cores, usable_processors
from modelyard.local.weights.header import GgufHeader

SpeedChoices = Mapping[str, str]  # by the setting's name
AUTOMATIC = "auto"  # no flag, so the engine decides

# A match of 6 tokens repeats a file no faster, and makes many wrong drafts in fresh code and JSON.
_DRAFTS = ("--spec-ngram-simple-size-n", "12", "--spec-ngram-simple-size-m", "15")
_USUAL_BATCH = 512


@dataclass(frozen=True)
class Situation:
    command: CommandLine
    header: GgufHeader

    @property
    def uses_gpu(self) -> bool:
        command = self.command
        return not command.values.flag("usecpu") and known_devices(command.setup.binary) != frozenset()


@dataclass(frozen=True)
class Setting:
    name: str
    flags: Callable[[str], tuple[str, ...]]
    options: Callable[[Situation], Iterable[object]]  # worth trying, besides AUTOMATIC
    users_keys: tuple[str, ...]  # any of these in the config makes it the user's
    users_flags: tuple[str, ...]  # and so does an extra argument that starts with one of these

    def is_users(self, command: CommandLine) -> bool:
        extra = [
            each.replace("_", "-") for each in (*command.setup.settings.extra_args, *command.setup.extra_args)
        ]
        # KoboldCpp saves -1, 0 or false for a key that was left alone.
        return any(each.startswith(self.users_flags) for each in extra) or any(
            command.values.has(key) and str(command.values[key]).lower() not in _left_alone(key)
            for key in self.users_keys
        )


def _left_alone(key: str) -> tuple[str, ...]:
    return ("-1",) if key == "gpulayers" else ("-1", "0", "false", "f16")


def _expert_layers(situation: Situation) -> list[int]:
    layers = situation.header.layers
    is_movable = situation.header.expert_size and situation.uses_gpu
    return [layers * quarters // 4 for quarters in (4, 3, 2, 1)] if is_movable else []


def _thread_counts(situation: Situation) -> list[int]:
    cores, usable = physical_cores(), usable_processors()
    counts = {min(cores, usable) // 2, min(cores, usable) * 3 // 4, usable}
    return sorted(counts - {0, cores}, reverse=True)


def _batch_sizes(situation: Situation) -> list[int]:
    sizes = [2048, 1024, 256] if situation.uses_gpu else [256, 128, 1024]
    # A picture's tokens must fit in one batch.
    return [size for size in sizes if size > _USUAL_BATCH or not situation.command.values.has("mmproj")]


def _can_speculate(command: CommandLine) -> bool:
    """Builds from before this flag give no log probabilities for the tokens of a draft."""
    return command.knows("--kv-unified-per-slot") and command.knows(_DRAFTS[0])


# In the order in which they are tuned: the largest gains first.
SETTINGS = (
    Setting(
        "experts on the CPU",
        lambda layers: ("--n-cpu-moe", layers),
        _expert_layers,
        ("moecpu", "ffncpu", "n_cpu_ffn", "overridetensors", "gpulayers", "autofit"),
        (
            "--n-cpu-",
            "--cpu-moe",
            "-ncmoe",
            "-cmoe",
            "--override-tensor",
            "-ot",
            "-ngl",
            "--n-gpu-",
            "--gpu-",
            "--fit",
        ),
    ),
    Setting(
        "speculation",
        lambda _: ("--spec-type", "ngram-simple", *_DRAFTS),
        lambda situation: ["on"] * _can_speculate(situation.command),
        ("spec_type", "draftmodel", "usemtp", "draft_dflash", "draft_dspark"),
        ("--spec-", "--draft", "--model-draft", "-md", "-hfd", "--hf-repo-draft"),
    ),
    Setting(
        "flash attention",
        lambda value: ("--flash-attn", value),
        lambda situation: ["off"] * situation.command.takes_on_or_off("--flash-attn"),
        ("noflashattention", "quantkv", "cache_type_v"),  # a quantised cache needs it
        ("--flash-attn", "-fa", "--cache-type-v", "-ctv"),
    ),
    Setting("threads", lambda count: ("--threads", count), _thread_counts, ("threads",), ("--threads", "-t")),
    Setting(
        "prompt threads",
        lambda count: ("--threads-batch", count),
        lambda _: sorted({min(physical_cores(), usable_processors()), usable_processors()}),
        ("threads", "blasthreads"),
        ("--threads", "-t"),
    ),
    Setting(
        "batch size",
        lambda size: ("--ubatch-size", size),
        _batch_sizes,
        ("batchsize", "ubatchsize"),
        ("--batch-size", "-b", "--ubatch-size", "-ub"),
    ),
)


def default_choices(situation: Situation) -> SpeedChoices:
    command, header = situation.command, situation.header
    choices = {}
    # A wrong draft costs most where it wakes more experts or a recurrent state must be undone.
    if _can_speculate(command) and not (
        header.expert_size or header.cache.state or command.values.has("mmproj")
    ):
        choices["speculation"] = "on"
    # llama-server counts the host's cores, and threads that wait for a processor hold up all the others.
    if usable_processors() < physical_cores():
        choices["threads"] = str(usable_processors())
    return choices


def open_options(situation: Situation) -> dict[str, list[str]]:
    """What can be chosen for each setting that the user has left open."""
    settings = [each for each in SETTINGS if not each.is_users(situation.command)]
    options = {each.name: [*map(str, each.options(situation))] for each in settings}
    return {name: [*values, AUTOMATIC] for name, values in options.items() if values}


def add_choices(command: CommandLine, choices: SpeedChoices) -> None:
    for setting in SETTINGS:
        value = choices.get(setting.name, AUTOMATIC)
        if value != AUTOMATIC and not setting.is_users(command):
            command.prefer(*setting.flags(value))
