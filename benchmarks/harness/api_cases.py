"""A request and a backend's reply for each API, at any size."""

import base64
import functools
import json
import random
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.harness import peers
from benchmarks.harness.gemini import gemini_request
from benchmarks.harness.mock import MODEL
from tests.support.sounds import form_with, silence

JSON = "application/json"
CODER = "qwen2.5-coder"  # the name shows which tokens mark the gap to fill
_GEMINI = f"/v1beta/models/{peers.ALIAS}"
_PAGE = 'She said, "The harbour lights were out again." Ça ne va pas — 港の灯。\n' * 12  # 1 KB
_USAGE = {"prompt_tokens": 14, "completion_tokens": 8, "total_tokens": 22}


def as_json(**members):
    return JSON, json.dumps(members, ensure_ascii=False).encode()


def turns(size):
    return [{"role": ("user", "assistant")[n % 2], "content": _PAGE} for n in range(size | 1)]


@functools.cache
def noise(size):
    return random.Random(size).randbytes(size * 20_000)


def picture(size):
    return base64.b64encode(noise(size)).decode()


def upload(name, file, model=peers.ALIAS):
    media_type, raw = form_with({"model": model}, name, file)
    return media_type.decode(), raw


def recording(size):
    return silence(size // 2 + 1)


def chat_reply(size):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Paris"}, "finish_reason": "stop"}
    return as_json(id="1", model=MODEL, choices=[choice], usage=_USAGE)


def text_reply(size):
    return as_json(
        model=MODEL, choices=[{"index": 0, "text": "Paris", "finish_reason": "stop"}], usage=_USAGE
    )


def text_stream(size):
    return "text/event-stream", b"data: %b\n\ndata: [DONE]\n\n" % text_reply(size)[1]


@functools.cache
def vectors(size):
    vector = [round(random.Random(n).gauss(0, 0.03), 9) for n in range(1024)]
    return as_json(model=MODEL, data=[{"index": n, "embedding": vector} for n in range(size)], usage=_USAGE)


def ranking(size):
    return as_json(model=MODEL, results=[{"index": n, "relevance_score": 1 / (n + 1)} for n in range(size)])


def drawn(size):
    return as_json(created=1, data=[{"b64_json": picture(size)}])


def painted(size):
    return as_json(images=[picture(size)], parameters={}, info="")


def finished_job(size):
    return as_json(id="job_1", status="completed", result={"images": [{"b64_json": picture(size)}]})


def labelled(size):
    return as_json(
        model=MODEL, data=[{"index": n, "label": "calm", "probs": [0.9, 0.1]} for n in range(size)]
    )


def sound(size):
    return "audio/wav", noise(size)


def transcript(size):
    return as_json(text=_PAGE * (size // 100) + "Paris")


class Case(NamedTuple):
    name: str
    path: str
    request: Callable  # from a size, to the members of a JSON body, or to a media type and a body
    reply: Callable = chat_reply  # from a size, to the backend's media type and body
    model: str = peers.ALIAS
    method: str = "POST"


def prompt(size):
    return {"prompt": _PAGE * size}


def batch(size):
    return {"input": [_PAGE] * size}


def conversation(size):
    return {"messages": turns(size), "max_tokens": 9, "stream": False}


def contents(size):
    return as_json(**gemini_request({"messages": turns(size)}))


_TEXT_CASES = [
    Case("Chat Completions", "/v1/chat/completions", conversation),
    Case("Completions", "/v1/completions", prompt, text_reply),
    Case("Responses, stored", "/v1/responses", lambda n: {"input": turns(n)}),
    Case("Count tokens", "/v1/messages/count_tokens", lambda n: {"messages": turns(n)}),
    Case("Ollama chat", "/api/chat", lambda n: {"messages": turns(n), "stream": False}),
    Case("Ollama generate", "/api/generate", lambda n: {**prompt(n), "stream": False}),
    Case("Kobold generate", "/api/v1/generate", prompt, text_stream),
    Case("llama.cpp completion", "/completion", prompt, text_reply),
]
CASES = [
    *_TEXT_CASES,
    *(case._replace(name=f"{case.name}, routed", model="auto") for case in _TEXT_CASES),
    Case(
        "Ollama chat, hosted API",
        "/api/chat",
        lambda n: {"messages": turns(n), "stream": False},
        model="hosted",
    ),
    Case(
        "Ollama chat with a picture",
        "/api/chat",
        lambda n: {"messages": [{"role": "user", "content": "?", "images": [picture(n)]}], "stream": False},
    ),
    Case("Gemini generate", f"{_GEMINI}:generateContent", contents),
    Case("Gemini count tokens", f"{_GEMINI}:countTokens", contents),
    Case(
        "Gemini embed",
        f"{_GEMINI}:batchEmbedContents",
        lambda n: as_json(requests=[{"content": {"parts": [{"text": _PAGE}]}}] * n),
        vectors,
    ),
    Case(
        "Fill in the middle",
        "/v1/fim/completions",
        lambda n: prompt(n) | {"suffix": _PAGE},
        text_reply,
        CODER,
    ),
    Case(
        "llama.cpp infill",
        "/infill",
        lambda n: {"input_prefix": _PAGE * n, "input_suffix": _PAGE},
        text_reply,
        CODER,
    ),
    Case("llama.cpp tokenize", "/tokenize", lambda n: {"content": _PAGE[:250] * n}, model="local"),
    Case("llama.cpp detokenize", "/detokenize", lambda n: {"tokens": [104] * 250 * n}, model="local"),
    Case("Kobold token count", "/api/extra/tokencount", lambda n: {"prompt": _PAGE[:250] * n}, model="local"),
    Case("Embeddings", "/v1/embeddings", batch, vectors),
    Case("Embeddings, shortened", "/v1/embeddings", lambda n: {**batch(n), "dimensions": 256}, vectors),
    Case("Ollama embed", "/api/embed", batch, vectors),
    Case("Ollama embed, shortened", "/api/embed", lambda n: {**batch(n), "dimensions": 256}, vectors),
    Case("Rerank", "/v1/rerank", lambda n: {"query": "lights", "documents": [_PAGE] * n}, ranking),
    Case("vLLM pooling", "/pooling", batch, vectors, "pooler"),
    Case("vLLM classify", "/classify", batch, labelled, "pooler"),
    Case("vLLM score", "/score", lambda n: {"text_1": "lights", "text_2": [_PAGE] * n}, labelled, "pooler"),
    Case("Image generation", "/v1/images/generations", lambda n: prompt(1), drawn),
    Case("Image edit", "/v1/images/edits", lambda n: upload("image", noise(n)), drawn),
    Case("txt2img", "/sdapi/v1/txt2img", lambda n: prompt(1), painted, "sd-weights"),
    Case("img2img", "/sdapi/v1/img2img", lambda n: {"init_images": [picture(n)]}, painted, "sd-weights"),
    Case("sd-server job, done at once", "/sdcpp/v1/img_gen", lambda n: prompt(1), finished_job, "sd-weights"),
    Case(
        "ComfyUI upload", "/upload/image", lambda n: upload("image", noise(n), "kobold-weights"), transcript
    ),
    Case("ComfyUI view", "/view?model=kobold-weights", lambda n: (JSON, b""), sound, method="GET"),
    Case("An engine's own page", "/upstream/kobold/page", lambda n: (JSON, b""), sound, method="GET"),
    Case("Music", "/api/extra/music/generate", lambda n: {"caption": _PAGE}, sound, "kobold"),
    Case("Speech", "/v1/audio/speech", lambda n: {"input": _PAGE, "voice": "alloy"}, sound),
    Case("Transcription", "/v1/audio/transcriptions", lambda n: upload("file", recording(n)), transcript),
    Case(
        "Kobold transcription",
        "/api/extra/transcribe",
        lambda n: {"audio_data": base64.b64encode(recording(n)).decode()},
        transcript,
    ),
]
