"""What each engine serves: dialect name to path, the favourite first; and its traits.

Nothing else reaches an engine: each has administration routes on the same port, and KoboldCpp
matches paths by their ending. "" stands for the call's own path and query, and is used only for
dialects that check both.
"""

from collections.abc import Mapping

from modelyard.protocols.quirks.target import Traits

Routes = Mapping[str, str]

ENGINE_TRAITS = Traits(is_engine=True)
# Both treat a named tool as "auto".
LLAMA_TRAITS = Traits(["lacks_named_tool_choice", "compiles_schemas"], is_engine=True)
KOBOLDCPP_TRAITS = Traits(["lacks_named_tool_choice"], is_engine=True, is_koboldcpp=True)

_TEXT = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}
_EMBEDDINGS = {"embeddings": "/v1/embeddings"}
_RERANK = {"rerank": "/v1/rerank"}
_SPEECH = {"speech": "/v1/audio/speech"}
_TRANSCRIPTIONS = {"transcriptions": "/v1/audio/transcriptions"}
_TRANSLATIONS = {"translations": "/v1/audio/translations"}
_OPENAI_IMAGES = {"image_generations": "/v1/images/generations", "image_edits": "/v1/images/edits"}
_SDAPI = {
    "sdapi_txt2img": "/sdapi/v1/txt2img",
    "sdapi_img2img": "/sdapi/v1/img2img",
    "sdapi_samplers": "/sdapi/v1/samplers",
    "sdapi_schedulers": "/sdapi/v1/schedulers",
    "sdapi_loras": "/sdapi/v1/loras",
    "sdapi_upscalers": "/sdapi/v1/upscalers",
    "sdapi_latent_upscale_modes": "/sdapi/v1/latent-upscale-modes",
}
_LLAMA_TOKENS = {"llama_tokenize": "/tokenize", "llama_detokenize": "/detokenize", "props": "/props"}
_VLLM_TOKENS = {"vllm_tokenize": "/tokenize", "vllm_detokenize": "/detokenize"}

KOBOLDCPP: Routes = {
    **_TEXT,
    **_EMBEDDINGS,
    **_SPEECH,
    **_TRANSCRIPTIONS,
    **_OPENAI_IMAGES,
    **_SDAPI,
    "props": "/props",
    "kobold_generate": "/api/v1/generate",
    "kobold_stream": "/api/extra/generate/stream",
    "kobold_check": "/api/extra/generate/check",
    "kobold_abort": "/api/extra/abort",
    "kobold_tokencount": "/api/extra/tokencount",
    "kobold_detokenize": "/api/extra/detokenize",
    "kobold_perf": "/api/extra/perf",
    "kobold_transcribe": "/api/extra/transcribe",
    "kobold_tts": "/api/extra/tts",
    "xtts_speech": "/tts_to_audio",
    "xtts_speakers": "/speakers_list",
    "voices": "/v1/audio/voices",
    "sdapi_upscale": "/sdapi/v1/upscale",
    "sdapi_extra_single_image": "/sdapi/v1/extra-single-image",
    "sdapi_interrogate": "/sdapi/v1/interrogate",
    "sdapi_progress": "/sdapi/v1/progress",
    "comfyui": "",
    "music_prepare": "/api/extra/music/prepare",
    "music_generate": "/api/extra/music/generate",
    "music_ui": "/musicui",
}

LLAMA_TEXT: Routes = {**_TEXT, "llama_completion": "/completion", "llama_infill": "/infill", **_LLAMA_TOKENS}
LLAMA_EMBEDDINGS: Routes = {**_EMBEDDINGS, **_LLAMA_TOKENS}
LLAMA_RERANK: Routes = {**_RERANK, **_LLAMA_TOKENS}

SD_SERVER: Routes = {
    **_OPENAI_IMAGES,
    **_SDAPI,
    "sdcpp_capabilities": "/sdcpp/v1/capabilities",
    "sdcpp_img_gen": "/sdcpp/v1/img_gen",
    "sdcpp_vid_gen": "/sdcpp/v1/vid_gen",
    "sdcpp_job": "",
}

WHISPER_SERVER: Routes = {"whisper_inference": "/inference"}

_VLLM_POOLING = {"pooling": "/pooling", "invocations": "/invocations", **_VLLM_TOKENS}
_VLLM_SCORE = {**_RERANK, "score": "/score"}

VLLM_GENERATE: Routes = {
    **_TEXT,
    "chat_batch": "/v1/chat/completions/batch",
    "generative_scoring": "/generative_scoring",
    "invocations": "/invocations",
    **_VLLM_TOKENS,
}
VLLM_EMBED: Routes = {**_EMBEDDINGS, "cohere_embed": "/v2/embed", **_VLLM_SCORE, **_VLLM_POOLING}
VLLM_CLASSIFY: Routes = {"classify": "/classify", **_VLLM_SCORE, **_VLLM_POOLING}
VLLM_SCORE: Routes = {**_VLLM_SCORE, "classify": "/classify", **_VLLM_POOLING}
VLLM_POOLING: Routes = {**VLLM_EMBED, **VLLM_CLASSIFY}
VLLM_TRANSCRIPTION: Routes = {**_TRANSCRIPTIONS, **_TRANSLATIONS}

# An engine that the operator declares.
OPENAI_COMPATIBLE: Routes = {
    **_TEXT,
    **_EMBEDDINGS,
    **_RERANK,
    **_SPEECH,
    **_TRANSCRIPTIONS,
    **_TRANSLATIONS,
    **_OPENAI_IMAGES,
}

EVERY_ENGINE: Routes = {
    **KOBOLDCPP,
    **LLAMA_TEXT,
    **SD_SERVER,
    **WHISPER_SERVER,
    **VLLM_GENERATE,
    **VLLM_POOLING,
    **OPENAI_COMPATIBLE,
}
