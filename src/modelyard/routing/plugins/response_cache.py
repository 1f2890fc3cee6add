"""`response_cache`: a reply that was given before, to the same request or to the same question reworded.

Replies are kept as their client got them, so nothing that a backend added is lost. A key is a digest
of the decision, its models, the scope's owner and the request: after a change to the decision or to a model,
none of the old answers is found.
"""

import contextlib
import logging
import math
import time
from functools import lru_cache

from blake3 import blake3

from modelyard.base.problems import UserError
from modelyard.classifiers.interfaces import Embedder, ModelFailed
from modelyard.classifiers.windows import SAMPLE_CHARACTERS
from modelyard.config.schema.routing import plugins
from modelyard.config.specs import BackendSpec
from modelyard.delivery.model import header_value
from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.delivery.replies.tap import Tap
from modelyard.protocols.body import encode_json
from modelyard.protocols.caching.rules import CacheRules, SplitQuestion
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import Headers
from modelyard.routing.decisions.evaluation import Grounds
from modelyard.routing.plugins.caching.controls import Wishes, read_wishes
from modelyard.routing.plugins.caching.questions import is_near_miss, particulars, plain_form, wording
from modelyard.routing.plugins.plugin import Plugin, PluginSetup, answer
from modelyard.stores.answers import CachedAnswer, QuestionVector
from modelyard.stores.choice import servers_of
from modelyard.stores.database import StoreError

log = logging.getLogger(__name__)

_FORMAT = 2  # of keys and entries
_LARGEST_REPLY = 4 * 2**20
_model_header = lru_cache(maxsize=256)(header_value)


class ResponseCache(Plugin[plugins.ResponseCacheSettings]):
    _embedder: Embedder | None = None

    async def load(self) -> None:
        settings, setup = self.settings, self.setup
        usual = setup.config.document.global_.stores.response_cache
        is_dropped = any(each.retention.drop for each in setup.decision.emits)
        self._is_on = usual.enabled and not is_dropped
        self._store, self._models = setup.resources.answers(), setup.resources.models
        names = _model_names(setup)
        self._fingerprint = _fingerprint(setup, names)
        specs = setup.config.models
        self._own_names = [
            name for name in names if name not in specs or any(not it.origin for it in specs[name].backends)
        ]
        self._wishes = Wishes(settings.ttl_seconds or usual.ttl_seconds or math.inf)
        written = settings.semantic.similarity_threshold or settings.similarity_threshold
        self._threshold = written or usual.similarity_threshold
        if self._is_on and settings.mode != "exact":
            try:
                runtime = setup.resources.classifiers
                self._embedder = await runtime.embedder(setup.routing.model_bindings)
            except UserError as error:
                log.warning("The response cache will match equal requests only. %s", error)

    def unshared_state(self) -> str | None:
        is_shared = servers_of(self.setup.config.document).answers is not None
        return None if is_shared else "the response cache. Set global.stores.valkey.url to spread them"

    def stage(self, grounds: Grounds) -> Stage | None:
        return self._serve if self._is_on else None

    async def _serve(self, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        wishes = self._wishes_of(call)
        rules = call.dialect.cache_rules if isinstance(call.dialect, Conversation) else None
        if rules is None or (body := rules.key_body(call)) is None:
            return await inner(sink)
        revisions = await self._revisions() if self._own_names else []
        owner = self._owner(call, rules, revisions)
        key, meaning = digest(owner, body.encode()), None
        words: list[int] = []
        try:
            found, cosine = await self._store.get(key) if wishes.oldest >= 0 else None, 1.0
            if found is None and self._embedder and (wishes.oldest >= 0 or wishes.lifetime):
                meaning, words = await self._meaning(self._embedder, call, owner, rules.last_question(body))
                found, cosine = await self._similar(meaning, words)
        except StoreError:  # the store has logged it
            return await inner(sink)
        if found is not None and (age := max(time.time() - found.stored_at, 0)) <= wishes.oldest:
            call.trace.model = found.model
            headers = _hit_headers(call, found, age, cosine)
            return await answer(plan, sink, b"cache", headers, rules.refreshed(found.body, found.ids))
        tap = Tap(sink, _LARGEST_REPLY if wishes.lifetime else 0)
        await inner(tap)
        # If a model changed meanwhile, either revision may have answered.
        if (fresh := _whole_answer(call, rules, tap, words)) and revisions == await self._revisions():
            with contextlib.suppress(StoreError):
                await self._store.put(key, fresh, wishes.lifetime, meaning)
        return None

    def _wishes_of(self, call: Call) -> Wishes:
        controls = self.settings.request_controls
        if controls.enabled and (header := call.headers.get(controls.header.encode())):
            return read_wishes(header, controls, self._wishes.lifetime)
        return self._wishes

    async def _revisions(self) -> list[list[str]]:
        """Of the models on our own machines, which can change while the document does not."""
        models = filter(None, (self._models.find(name, "text") for name in self._own_names))
        return [sorted({await each.backend.revision() for each in model.replicas}) for model in models]

    def _owner(self, call: Call, rules: CacheRules, revisions: list[list[str]]) -> bytes:
        """All that must be equal besides the body."""
        caller, scope = call.caller, self.settings.scope
        whose: tuple[object, ...] = () if scope == "global" else (caller.key_id,)
        if scope == "team" and caller.groups:
            whose += (sorted(caller.groups),)
        elif scope in ("team", "user"):
            whose += (caller.user, caller.upstream_keys)
        asked = call.dialect.name, call.model, call.stream, rules.key_header(call)
        return self._fingerprint + encode_json((whose, caller.private_only, asked, revisions))

    async def _meaning(
        self, embedder: Embedder, call: Call, owner: bytes, question: SplitQuestion | None
    ) -> tuple[QuestionVector | None, list[int]]:
        if question is None or len(question.text) > SAMPLE_CHARACTERS:  # it must be embedded whole
            return None, []
        try:
            (vector,) = await embedder.embed([plain_form(question.text)], call.caller)
        except ModelFailed as failure:  # also how an outside embedder is kept from a private caller's text
            log.debug("A question was not embedded: %.500s", failure.message)
            return None, []
        group = digest(owner + encode_json((len(vector), particulars(question.text))), question.rest)
        return QuestionVector(group, vector), wording(question.text)

    async def _similar(
        self, meaning: QuestionVector | None, words: list[int]
    ) -> tuple[CachedAnswer | None, float]:
        nearest = await self._store.nearest(meaning, self._threshold) if meaning else None
        if nearest and not is_near_miss(words, nearest[0].wording):
            return nearest
        return None, 0


def _model_names(setup: PluginSetup) -> list[str]:
    algorithm = setup.decision.algorithm
    refs = (*setup.refs, *algorithm.named_refs(algorithm.type))
    names = list(dict.fromkeys(ref.model for ref in refs))
    return names or [setup.config.document.providers.defaults.model or ""]


def _fingerprint(setup: PluginSetup, names: list[str]) -> bytes:
    """Of all that the document says about how the decision answers. Equal in every process."""
    document, decision = setup.config.document, setup.decision
    specs = [setup.config.models[name] for name in names if name in setup.config.models]
    embedder = document.global_.model_catalog.choice("embedding", setup.routing.model_bindings)
    headers = [
        header.value.get_secret_value()
        for each in decision.plugins
        if isinstance(each.configuration, plugins.HeaderMutationSettings)
        for header in (*each.configuration.add, *each.configuration.update)
    ]
    facts = (
        *(_FORMAT, setup.recipe, repr(decision), names, repr(embedder), headers),
        [ref.sets_reasoning for ref in setup.refs],
        sorted({(spec.name, _backend_facts(each)) for spec in specs for each in spec.backends}),
    )
    return digest(encode_json(facts), b"")


def _backend_facts(backend: BackendSpec) -> str:
    """All that may choose the model or shape its answer. A new key does neither."""
    headers = sorted(each for each in backend.headers.items() if each[0] != backend.auth[0].lower().encode())
    return ascii((backend.provider, backend.origin, backend.paths, backend.model, headers, backend.reasoning))


def _whole_answer(call: Call, rules: CacheRules, tap: Tap, words: list[int]) -> CachedAnswer | None:
    trace = call.trace
    if tap.status != 200 or not tap.has_ended or trace.error or trace.was_stopped or tap.size > len(tap.kept):
        return None
    body, media_type = bytes(tap.kept), dict(tap.headers)[b"content-type"]
    ids = rules.identifiers(body, is_stream=media_type != b"application/json")
    return CachedAnswer(body, media_type, trace.model or "", ids, time.time(), words)


def _hit_headers(call: Call, found: CachedAnswer, age: float, cosine: float) -> Headers:
    headers = [
        (b"content-type", found.media_type),
        (b"x-vsr-selected-model", _model_header(found.model)),
        (b"x-vsr-cache-hit", b"true"),
        (b"age", b"%d" % age),
    ]
    if b"x-vsr-debug" in call.headers:
        headers.append((b"x-vsr-cache-similarity", b"%.4f" % cosine))
    return headers


def digest(head: bytes, body: bytes) -> bytes:
    """Equal in every process. `head` must show where it ends, as JSON does."""
    return blake3(head).update(body).digest()
