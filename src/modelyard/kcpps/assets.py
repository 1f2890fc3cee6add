"""The files that a config names, as people save them: Windows or POSIX paths, URLs, portable hashes."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from modelyard.kcpps.values import Values

ASSET_KEYS = tuple(
    """model model_param mmproj draftmodel lora jinjatemplate embeddingsmodel
    sdmodel sddiffusionmodel sdhighnoisediffusionmodel sdunconddiffusionmodel sdupscaler sdvae sdaudiovae
    sdt5xxl sdclip1 sdclip2 sdclipl sdclipg sdclipvision sdphotomaker sdlora sdllm sdllmvision
    sdembeddingsconnectors sdcontrolnet sdpulidweights sdpulididembedding sdipadapter sdmotionmodule
    sdaudioencoder sdtokenizer whispermodel transcribemodel transcribealigner whispercpp_vad_model
    ttsmodel ttswavtokenizer talkermodel code2wavmodel
    musicllm musicembeddings musicdiffusion musicvae
    llama_model llama_model_param llama_mmproj llama_draftmodel llama_lora llama_jinjatemplate
    llama_embeddingsmodel""".split()  # noqa: SIM905
)
LORA_SUFFIXES = (".safetensors", ".gguf", ".ckpt", ".pt", ".pth")  # any other name under `sdlora` is a folder

_URL = re.compile(r"https?://", re.I)
_URL_SECRETS = re.compile(r"(?<=://)[^/@]*@|[?#].*", re.S)
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.I | re.S)


def without_url_secrets(text: str) -> str:
    return _URL_SECRETS.sub("", text) if _URL.match(text) else text


def local_path(written: str, folder: Path) -> Path:
    """Where a saved path points: beside the config, else in the working folder if it is there."""
    path = Path(os.path.expanduser(written.strip('"').replace("\\", "/")))  # noqa: PTH111 - never raises
    if not os.path.exists(folder / path) and os.path.exists(path):  # noqa: PTH110 - never raises
        return path.absolute()
    return folder / path


def shards(path: Path) -> tuple[Path, ...]:
    """All the shards of a split GGUF, in order. For any other file, just that file."""
    match = _SHARD.fullmatch(path.name)
    if match is None or not int(match[2]):
        return (path,)
    stem, count, suffix = match.groups()
    return tuple(path.with_name(f"{stem}-{n:05}-of-{count}{suffix}") for n in range(1, int(count) + 1))


@dataclass(frozen=True)
class Asset:
    key: str
    written: str = field(repr=False)  # a URL may hold a token
    folder: Path  # the config's
    digest: str | None = None  # set in a portable file, where `written` is only a name

    def __str__(self) -> str:
        return without_url_secrets(self.written)

    @property
    def is_url(self) -> bool:
        return _URL.match(self.written) is not None

    @property
    def name(self) -> str:
        text = unquote(str(self)) if self.is_url else self.written.strip('"')
        return text.replace("\\", "/").rstrip("/").rpartition("/")[2]

    @property
    def path(self) -> Path:
        """Where the file should be. It need not exist.

        For a URL, or a Windows drive on another system, that is under its bare name beside the config.
        """
        is_foreign = os.name != "nt" and PureWindowsPath(self.written.strip('"')).drive.endswith(":")
        if self.is_url or is_foreign or self.digest:
            return self.folder / self.name
        return shards(local_path(self.written, self.folder))[0]

    @property
    def files(self) -> tuple[Path, ...]:
        return shards(self.path)


def read_assets(values: Values, key: str, folder: Path) -> tuple[Asset, ...]:
    if digests := values.texts(f"{key}_hash"):
        names = values.texts(f"{key}_filename")
        return tuple(Asset(key, name, folder, digest) for name, digest in zip(names, digests, strict=False))
    return tuple(Asset(key, written, folder) for written in values.texts(key))
