"""`embedContent` and `batchEmbedContents`, over OpenAI's embeddings."""

from msgspec import Struct

from modelyard.protocols.body import Body
from modelyard.protocols.call import Call
from modelyard.protocols.engine_apis.embedding import EmbeddingTranslation
from modelyard.protocols.errors import Headers, invalid_request
from modelyard.protocols.exchange import Exchange
from modelyard.protocols.gemini.dialect import GeminiDialect
from modelyard.protocols.gemini.shapes import Content, either_case, listed
from modelyard.protocols.json_fields import read_body
from modelyard.protocols.one_shot import as_json
from modelyard.protocols.openai.embeddings import EMBEDDINGS
from modelyard.protocols.quirks.target import Target


@either_case
class _Request(Struct):
    content: Content
    output_dimensionality: int | None = None
    task_type: str | None = None
    title: str | None = None

    def text(self) -> str:
        texts = [part.text for part in listed(self.content.parts)]
        if None in texts or not any(texts):
            raise invalid_request("Only text can be embedded, and each content needs some.", "content")
        return "\n".join(filter(None, [self.title, *texts]))


class _Batch(Struct):
    requests: list[_Request]


def _requests_in(call: Call) -> list[_Request]:
    if call.dialect is GEMINI_BATCH_EMBED:
        return read_body(call.body, _Batch).requests
    return [read_body(call.body, _Request)]


class GeminiEmbeddings(GeminiDialect):
    def truncates(self, call: Call, *, by_card: bool, is_local: bool) -> bool:
        return by_card

    def texts(self, call: Call) -> list[str]:
        return [each.text() for each in _requests_in(call)]

    def replace_texts(self, call: Call, texts: list[str]) -> None:
        size = _requests_in(call)[0].output_dimensionality
        requests = [{"content": {"parts": {"text": text}}, "outputDimensionality": size} for text in texts]
        call.body = Body({"requests": requests} if self is GEMINI_BATCH_EMBED else requests[0])

    def translate(self, call: Call, target: Target) -> Exchange:
        if EMBEDDINGS.name not in target.dialects:
            return super().translate(call, target)
        return _ToOpenAi(call, target)

    def inexpressible(self, call: Call, target: Target) -> list[str]:
        return EMBEDDINGS.inexpressible(call, target)


class _ToOpenAi(EmbeddingTranslation):
    def __init__(self, call: Call, target: Target) -> None:
        requests = _requests_in(call)
        sizes = {each.output_dimensionality or 0 for each in requests}
        if len(sizes) != 1:
            raise invalid_request(
                "A batch needs requests, all with the same outputDimensionality.", "requests"
            )
        super().__init__(call, target.model, [each.text() for each in requests], sizes.pop())
        self.target = target
        self._dropped = ["taskType"] if any(each.task_type for each in requests) else []

    def reply_headers(self) -> Headers:
        return self.target.warnings(self._dropped)

    def answer(self, reply: Body) -> tuple[bytes, bytes]:
        vectors = [{"values": each} for each in self.vectors(reply)]
        is_batch = self.call.dialect is GEMINI_BATCH_EMBED
        return as_json({"embeddings": vectors} if is_batch else {"embedding": vectors[0]})


GEMINI_EMBED = GeminiEmbeddings("gemini_embed", "embeddings")
GEMINI_BATCH_EMBED = GeminiEmbeddings("gemini_batch_embed", "embeddings")
