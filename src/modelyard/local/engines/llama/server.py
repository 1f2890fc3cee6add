"""llama-server: one process for a config's text model, and another for its embedding model."""

import contextlib
import itertools
import math
from dataclasses import replace
from functools import partial
from pathlib import Path

from modelyard.delivery.backend import Contract
from modelyard.kcpps.config import MODEL_KEYS, Kcpps
from modelyard.kcpps.legacy import normalise
from modelyard.kcpps.values import BadValue, Values
from modelyard.local.engines import routes
from modelyard.local.engines.command import CommandLine, checking
from modelyard.local.engines.engine import ENGINE_KEY, KEY_HEADERS, Engine, Launch, Setup
from modelyard.local.engines.generation import generation_defaults, output_limits, template_edits
from modelyard.local.engines.llama import flags as llama_flags
from modelyard.local.engines.llama.shared_context import SharedContext
from modelyard.local.engines.llama.speed import Situation, SpeedChoices, add_choices, default_choices
from modelyard.local.engines.model_files import embedding_context, find_file, header_of
from modelyard.local.tuning.stored import tuned_choices
from modelyard.local.weights.header import GgufHeader
from modelyard.protocols.call import Call

_PREFIX = "llama_"
_UNTIL_THE_MODEL_IS_READ = {**routes.LLAMA_EMBEDDINGS, **routes.LLAMA_RERANK}
_POOLINGS = ("none", "mean", "cls", "last", "rank")
_KOBOLD_ONLY = ("smartcontext", "overridenativecontext", "draftgpusplit", "enableguidance", "websearch")
# These would lock the gateway out, write prompts to disk, run tools, or swap models behind its back.
_NEVER_PASSED = (
    *("api_key_file", "log_prompts_dir", "agent", "tools_runtime", "mcp_enabled", "mcpfile"),
    *("models_dir", "models_preset", "models_max", "models_autoload"),
)


def llama_values(config: Kcpps) -> Values:
    """The config's values, with each `llama_<key>` in place of `<key>`."""
    own = {key.removeprefix(_PREFIX): value for key, value in config.raw.items() if key.startswith(_PREFIX)}
    if not own:
        return config.values
    overrides = normalise(own)
    return Values({**config.values, **{key: value for key, value in overrides.items() if overrides.has(key)}})


def _start(config: Kcpps, setup: Setup, keys: tuple[str, ...]) -> tuple[CommandLine, Path]:
    command = CommandLine(config, setup, values=llama_values(config))
    model = command.serve(*keys)
    command.prefer("--alias", config.id.replace(",", " "))
    command.prefer("--no-ui" if command.knows("--no-ui") else "--no-webui")
    command.prefer("--no-warmup")  # the request that is waiting does the same work
    llama_flags.add_threads_and_loading(command)
    for key in _NEVER_PASSED:
        if command.values.get(key):
            command.warnings.append(f'"{key}" is ignored: only llama.extra_args can turn that on.')
    return command, model


class LlamaText(Engine):
    name = "llama.cpp"
    scope = "text"

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            command, model = _start(config, setup, MODEL_KEYS["text"])
            llama_flags.add_context(command)
            llama_flags.add_offloading(command)
            llama_flags.add_attention(command)
            llama_flags.add_metadata_overrides(command, model)
            llama_flags.add_projector(command)
            llama_flags.add_lora(command)
            llama_flags.add_speculation(command)
            llama_flags.add_named_keys(command)
            _add_template(command)
            if header := header_of(model):
                add_choices(command, self.choices(Situation(command, header), model))
            command.cannot_express(*_KOBOLD_ONLY)
            launch = command.finish(LLAMA_API_KEY=ENGINE_KEY)
            shared = _shared_context(command, launch.arguments)
            return replace(
                launch,
                turns=None if shared is None else partial(SharedContext, size=shared),
                needs_checkpoints_up_to=_needs_checkpoints_up_to(header, launch.arguments),
            )

    def choices(self, situation: Situation, model: Path) -> SpeedChoices:
        return {**default_choices(situation), **tuned_choices(situation.command, model)}

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        defaults = generation_defaults(config) if injects_defaults else ()
        edits = (*template_edits(config, call), *defaults, *output_limits(config))
        return Contract(
            config.id,
            routes.LLAMA_TEXT,
            KEY_HEADERS,
            edits,
            ENGINE_KEY,
            takes_stream_options=True,
            traits=routes.LLAMA_TRAITS,
        )

    def context_size(self, config: Kcpps) -> int | None:
        return config.values.positive(f"{_PREFIX}contextsize") or config.context_size


def _shared_context(command: CommandLine, arguments: tuple[str, ...]) -> int | None:
    """The tokens that running requests share, 0 if the engine decides. Extra arguments may change it."""

    def last_number(*flags: str) -> int:
        given = [value for flag, value in itertools.pairwise(arguments) if flag in flags]
        return int(given[-1]) if given and given[-1].isdecimal() else 0

    slots = last_number("--parallel", "-np")
    switches = [each for each in arguments if each in ("--kv-unified", "-kvu", "--no-kv-unified", "-no-kvu")]
    # With no number of slots, llama-server makes four and unifies their cache, whatever it was told.
    is_unified = not slots or (bool(switches) and "no-" not in switches[-1])
    if slots == 1 or not (is_unified and command.knows("--kv-unified")):
        return None
    if last_number("--kv-unified-per-slot"):
        # The engine would report one slot's share. With no size, it makes room for all of them.
        return last_number("--ctx-size", "-c") or None
    return 0


def _needs_checkpoints_up_to(header: GgufHeader | None, arguments: tuple[str, ...]) -> float:
    if header is None:
        return 0
    if header.cache.state:
        return math.inf
    return header.cache.window if header.cache.window_keys and "--swa-full" not in arguments else 0


def _add_template(command: CommandLine) -> None:
    values = command.values
    command.prefer("--jinja")  # whatever was saved: tools and kwargs need it
    command.files({"jinjatemplate": "--chat-template-file"})
    if values.get("chatcompletionsadapter") != "AutoGuess":
        command.cannot_express("chatcompletionsadapter")
    # In a build without these flags, each request's kwargs do their work.
    if (preserves := values.flag("reasoning_preserve")) is not None:
        command.prefer("--reasoning-preserve" if preserves else "--no-reasoning-preserve")
    effort = values.text("reasoning_effort") or values.text("reasoningeffort")
    if effort not in (None, "default"):
        command.add("reasoning_effort", "--reasoning-effort", effort)


class LlamaEmbeddings(Engine):
    name = "llama.cpp"
    scope = "embeddings"

    def __init__(self, paths: routes.Routes = _UNTIL_THE_MODEL_IS_READ) -> None:
        self._paths = paths

    def launch(self, config: Kcpps, setup: Setup) -> Launch:
        with checking(config):
            command, model = _start(config, setup, MODEL_KEYS["embeddings"])
            values, header = command.values, header_of(model)
            command.arguments.append("--reranking" if _reranks(values, header) else "--embeddings")
            command.texts({"pooling": "--pooling"})
            context = embedding_context(values, header)
            for flag in ("--ctx-size", "--batch-size", "--ubatch-size"):
                command.prefer(flag, context)
            if values.flag("embeddingsgpu") and not values.flag("usecpu"):
                llama_flags.add_devices(command)
            else:
                llama_flags.add_cpu_only(command)
            return command.finish(LLAMA_API_KEY=ENGINE_KEY)

    def contract(self, config: Kcpps, call: Call, *, injects_defaults: bool = True) -> Contract:
        return Contract(config.id, self._paths, KEY_HEADERS, secret=ENGINE_KEY)

    def having_read(self, config: Kcpps) -> Engine:
        """A reranker would answer an embedding request too, with scores that look like a vector."""
        asset = config.model_for("embeddings")
        with contextlib.suppress(BadValue):  # the launch will say what is wrong, as with a missing file
            if asset and (model := find_file(config, asset)):
                reranks = _reranks(llama_values(config), header_of(model))
                return LlamaEmbeddings(routes.LLAMA_RERANK if reranks else routes.LLAMA_EMBEDDINGS)
        return LlamaEmbeddings()

    def context_size(self, config: Kcpps) -> int | None:
        return config.values.positive("embeddingsmaxctx")


def _reranks(values: Values, header: GgufHeader | None) -> bool:
    pooling = values.choice("pooling", _POOLINGS)
    return pooling == "rank" if pooling else header is not None and header.is_reranker
