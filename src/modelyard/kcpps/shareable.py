"""The settings of a config that may leave this machine: no secret, no path and no asset key."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from modelyard.kcpps.assets import without_url_secrets
from modelyard.kcpps.config import SYSTEM_PROMPT_KEY, Kcpps
from modelyard.kcpps.portable import PORTABLE_KEYS, SUFFIXES
from modelyard.kcpps.values import is_unset, parse_json

# Secrets and machine-specific settings. None of them changes a model's answers.
_PRIVATE = re.compile(
    r"passw|secret|credential|authoriz|cookie|(key|keys|token|key.file)$|^(llama_)?(horde|beavernet|agent_|mcp|ssl"
    r"|rpc(targets|host|cache)|sdrpcservers|external_tool_servers"
    r"|(admindir|downloaddir|savedatafile|baseconfig|config|exportconfig|exporttemplate|unpack|analyze"
    r"|benchmark|onready|prompt|preloadstory|agentload|host)$)",
    re.I,
)
_NOT_PRIVATE = re.compile(r"(^|^no|[_-])(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end)[_-]?token$", re.I)
_SECRET_NAME = r"passw|pwd|secret|credential|authoriz|cookie|key|token"
# Among the keys that look private, those that surely are. Others, such as `think_token`, may shape a prompt.
_CREDENTIAL = re.compile(
    r"passw|credential|authoriz|cookie|secret$|(api|access|auth|hf)[_-]?(key|token)s?$", re.I
)
_SECRET_MEMBER = re.compile(rf"""({_SECRET_NAME})\w{{0,16}}\\?["']?\s{{0,16}}[:=]""", re.I)
# A header, variable or flag inside a value: `Authorization: …`, `HF_TOKEN=…`, `--api-key …`.
_CREDENTIAL_NAME = (
    r"(passw(or)?d|authorization|cookie|secret|(api|access|auth|hf|hub|secret)[_-]?(key|token)s?)"
)
_CREDENTIAL_INSIDE = re.compile(
    rf"{_CREDENTIAL_NAME}\s{{0,16}}[:=]\s{{0,16}}\S|--[\w-]{{0,32}}{_CREDENTIAL_NAME}\s{{1,16}}\S", re.I
)
# In a URL of any scheme, anywhere in a text: the user and password, and parameters named like secrets.
_URL_USER = re.compile(r"""(?<=://)([^\s"/:@]*:(?!\d+/)[^\s"]{0,512}|[^\s"/]*)@""")
_URL_PARAMETER = re.compile(rf"""(?<=[?&;])[\w-]{{0,32}}({_SECRET_NAME})\w{{0,16}}=[^\s"&;]*""", re.I)
# Keys whose values a model reads or writes, whatever they look like.
_TEXT_KEY = re.compile(
    r"(prompt|grammar|memory|message|instruction|regex|prefix|suffix|_start|_end|_gen"
    r"|^stop|_sequence|_string|_breaker|_token)s?$",
    re.I,
)
# Objects whose other members may be prose too. There, only a value that is a path throughout is one.
_REQUEST_OBJECTS = ("gendefaults", "sdgendefaults", "jinja_kwargs", "chatcompletionsadapter")
_WHOLE_PLACE = re.compile(r"""\S+|"?(~?/[\w.-]+/|[a-z]:[\\/]|\\\\|(~|\.\.?)[\\/]|file:/).*""", re.I)
_PLACE_KEY = re.compile(r"(dir|directory|(?<!pro)file|path|folder)s?$", re.I)
_PLACE = re.compile(
    r"""(^|[\s"'=:,;(\[])(~?/[\w.-][\w. -]*/[\w.-]|[a-z]:[\\/]|\\\\[\w?]|(~|\.\.?)[\\/]|file:/)"""
    r"|^[^\n<>{}]*\.(gguf|safetensors|ckpt|pth?|bin|onnx|json|jsondb|jinja2?|txt|pem|wav|kcpp[st])\"?$",
    re.I,
)
_SDCONFIG_KEYS = ("sdclamped", "sdthreads", "sdquant")
_DEEPEST = 32
_GONE: Any = object()


@dataclass
class Shareable:
    settings: dict[str, Any] = field(default_factory=dict)
    private: list[str] = field(default_factory=list)  # keys omitted as private
    places: dict[str, list[str]] = field(default_factory=dict)  # keys omitted as paths, with their values
    # What was omitted from a request's defaults, and reaches the model all the same.
    unshared: dict[str, Any] = field(default_factory=dict)

    def _members(self, members: dict[str, Any], trail: tuple[str, ...]) -> dict[str, Any]:
        kept = {key: self._member(value, (*trail, key)) for key, value in members.items()}
        return {key: value for key, value in kept.items() if value is not _GONE}

    def _member(self, value: Any, trail: tuple[str, ...]) -> Any:
        key, label = trail[-1], ".".join(trail)
        is_free_form = len(trail) > 1 and key in ("prompt", "config", "host")
        is_private = is_private_key(key) and not is_free_form
        if (
            (is_private and not is_unset(value))
            or key.endswith(SUFFIXES)
            or _PLACE.search(key)
            or _without_credentials(key) != key
            or len(trail) > _DEEPEST
        ):
            if value:
                self.private.append(label)
                if _is_in_a_request(trail) and not _CREDENTIAL.search(key):
                    self.unshared[label] = value
            return _GONE
        return self._value(value, trail)

    def _value(self, value: Any, trail: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return self._members(value, trail)
        if isinstance(value, list):
            if trail[-1].endswith("args"):
                return list(self._arguments(value, trail))
            items = [
                self._member(item, (*trail, trail[-1]))
                if isinstance(item, list)
                else self._value(item, trail)
                for item in value
            ]
            if all(item is not _GONE for item in items):
                return items
            if (label := ".".join(trail)) in self.places:  # such as an adapter's scale
                self.places[label] += (str(item) for item in items if item is not _GONE)
            return _GONE
        if not isinstance(value, str) or not value.strip():
            return value
        if (members := _embedded_object(value)) is not None:
            kept = self._members(members, trail)
            return value if kept == members and not hasattr(members, "repeated") else json.dumps(kept)
        return self._text(value, trail)

    def _text(self, text: str, trail: tuple[str, ...]) -> Any:
        label, kept = ".".join(trail), _without_credentials(text)
        if not _is_for_the_model(text, trail):
            is_broken_object = text.lstrip()[0] in "{[\"'" or trail[-1] in _REQUEST_OBJECTS
            if text.lower().startswith(("http://", "https://")):
                kept = without_url_secrets(kept)
            elif "template" not in trail[-1] and (
                (is_broken_object and _SECRET_MEMBER.search(text))
                or (not _is_in_a_request(trail) and _CREDENTIAL_INSIDE.search(kept))
            ):
                self.private.append(label)
                return _GONE
            elif _is_place(text, trail):
                self.places.setdefault(label, []).append(kept)
                if _is_in_a_request(trail):
                    self.unshared[label] = self.places[label]
                return _GONE
        if kept != text:
            self.private.append(label)
        return kept

    def _arguments(self, words: list[Any], trail: tuple[str, ...]) -> Iterator[Any]:
        """Filters command-line arguments. A flag is kept or dropped together with its values."""
        groups: list[list[Any]] = []
        for word in words:
            if not groups or str(word).startswith("--"):
                groups.append([])
            groups[-1].append(word)
        for first, *rest in groups:
            flag, *joined = re.split(r"[= ]", str(first), maxsplit=1)
            given = [*joined, *rest]
            if self._member(given, (*trail, flag.lstrip("-") + " " * flag.endswith("args"))) == given:
                yield from (first, *rest)


def shareable(config: Kcpps) -> Shareable:
    """Strips secrets and paths. Each vLLM folder's `path` becomes its name in `folder_names`."""
    found = Shareable()
    settings = {
        key: value
        for key, value in config.raw.items()
        if key not in PORTABLE_KEYS and key not in config.assets and key != "sdconfig"
    }
    if config.values.items_of("sdconfig"):
        settings |= {key: config.values[key] for key in _SDCONFIG_KEYS if key in config.values}
    if config.vllm:
        block = config.values.mapping("vllm")
        settings["vllm"] = {key: block[key] for key in block if key not in ("snapshot", "static_adapters")}
    found.settings = found._members(settings, ())
    if config.vllm:
        snapshot, *adapters = folder_names(config)
        found.settings["vllm"]["snapshot"] = {"path": snapshot}
        found.settings["vllm"]["static_adapters"] = [
            {"name": name, "path": path} for name, path in zip(config.vllm.adapters, adapters, strict=True)
        ]
    return found


def is_private_key(key: str) -> bool:
    return bool(_PRIVATE.search(key)) and not _NOT_PRIVATE.search(key)


def folder_names(config: Kcpps) -> list[str]:
    """Portable names for a vLLM config's folders: the snapshot first, then each adapter."""
    return (
        ["snapshot", *(f"adapter-{n + 1}" for n in range(len(config.vllm.adapters)))] if config.vllm else []
    )


def _without_credentials(text: str) -> str:
    return _URL_PARAMETER.sub("", _URL_USER.sub("", text)) if "://" in text else text


def _is_in_a_request(trail: tuple[str, ...]) -> bool:
    return len(trail) > 1 and trail[0] in _REQUEST_OBJECTS


def _is_for_the_model(text: str, trail: tuple[str, ...]) -> bool:
    if not _TEXT_KEY.search(trail[-1]):
        return False
    # Elsewhere, such a key may also take the file that holds the text.
    is_only_text = trail[0] in (*_REQUEST_OBJECTS, SYSTEM_PROMPT_KEY)
    return is_only_text or not _WHOLE_PLACE.fullmatch(text)


def _is_place(text: str, trail: tuple[str, ...]) -> bool:
    if _PLACE_KEY.search(trail[-1]) or (len(trail) == 1 and text[0] == "/"):
        return True
    may_be_prose = "template" in trail[-1] or _is_in_a_request(trail)
    return bool(_PLACE.search(text) and (not may_be_prose or _WHOLE_PLACE.fullmatch(text)))


def _embedded_object(text: str) -> dict[str, Any] | None:
    if text.lstrip().startswith('"'):  # KoboldCpp lets an object leave out its braces
        text = f"{{{text}}}"
    try:
        members = parse_json(text) if text.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
    return members if isinstance(members, dict) else None
