"""whisper-server: transcription."""

import secrets

from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.local.engines import routes
from modelyard.local.engines.command import CommandLine, checking, flag_named_after
from modelyard.local.engines.engine import Engine, Launch, Setup
from modelyard.protocols.call import Call

# It takes no key, answers any origin and swaps its model on `POST /load`, so its routes are hidden
# under a path that a web page cannot guess.
_HIDDEN = "/" + secrets.token_hex(16)
_PATHS = {name: _HIDDEN + path for name, path in routes.WHISPER_SERVER.items()}


def _flags(same_name: str, **renamed: str) -> dict[str, str]:
    flags = {key: flag_named_after(key) for key in same_name.split()} | renamed
    return {f"whispercpp_{key}": flag for key, flag in flags.items()}


_NUMBERS = _flags(
    "processors offset_t offset_n duration max_context max_len best_of beam_size audio_ctx vad_threshold "
    "vad_min_speech_duration_ms vad_min_silence_duration_ms vad_max_speech_duration_s vad_speech_pad_ms "
    "vad_samples_overlap",
    word_threshold="--word-thold",
    entropy_threshold="--entropy-thold",
    logprob_threshold="--logprob-thold",
    no_speech_threshold="--no-speech-thold",
)
_TEXTS = _flags("prompt dtw", openvino_device="--ov-e-device")
_SWITCHES = _flags(
    "split_on_word translate diarize no_fallback detect_language no_timestamps vad no_context "
    "carry_initial_prompt print_colors print_special print_realtime print_progress",
    debug="--debug-mode",
    tiny_diarize="--tinydiarize",
    suppress_non_speech="--suppress-nst",
)


class WhisperServer(Engine):
    name = "whisper.cpp"
    scope = "transcription"
    probe_path = f"{_HIDDEN}/health"

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            command = CommandLine(config, setup)
            values = command.values
            command.serve(*MODEL_KEYS["transcription"])
            command.arguments += ["--request-path", _HIDDEN]
            # Its own default is English, but OpenAI's clients expect detection.
            command.add("whispercpp_language", "--language", values.text("whispercpp_language") or "auto")
            command.counts({"threads": "--threads"})
            command.switches({"usecpu": "--no-gpu"})
            if not values.flag("usecpu"):
                command.counts({"maingpu": "--device"})
            if config.flash_attention is not None:
                command.prefer("--flash-attn" if config.flash_attention else "--no-flash-attn")
            command.numbers(_NUMBERS)
            command.texts(_TEXTS)
            command.switches(_SWITCHES)
            command.files({"whispercpp_vad_model": "--vad-model"})
            if values.flag("whispercpp_language_probabilities") is False:
                command.add("whispercpp_language_probabilities", "--no-language-probabilities")
            command.cannot_express("transcribealigner")
            return command.finish()

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        return Contract(config.id, _PATHS, secret=_HIDDEN)

    def context_size(self, config: Kcpps) -> None:
        return None
