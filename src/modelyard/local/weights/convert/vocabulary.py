"""From tokenizer.json to the tokenizers built into llama.cpp.

llama.cpp does not read a tokenizer's rules from the file: it picks one of its own by name. So a tokenizer
is accepted only if its rules are ones that llama.cpp has.
"""

import json
import re
from typing import Any

import gguf
from gguf import TokenType

from modelyard.local.weights.convert.source import SourceModel, Unconvertible

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA_3_PATTERN = rf"{_CONTRACTIONS}|\p{{N}}{{1,3}}|{_REST}"
QWEN_2_PATTERN = rf"{_CONTRACTIONS}|\p{{N}}|{_REST}"

# By the splitting steps, and by whether a word that is in the vocabulary skips the merges.
_PRE_TOKENIZERS: dict[tuple[tuple[str, ...], bool], str] = {
    (("ByteLevel words",), False): "gpt-2",
    (("single Digits", "ByteLevel words"), False): "smollm",
    ((LLAMA_3_PATTERN, "ByteLevel"), True): "llama-bpe",
    ((LLAMA_3_PATTERN, "ByteLevel"), False): "smaug-bpe",
    ((QWEN_2_PATTERN, "ByteLevel"), False): "qwen2",
}
_SPACE = "▁"


def add_llama_vocabulary(writer: gguf.GGUFWriter, source: SourceModel) -> None:
    model = source.tokenizer["model"]
    if "merges" not in model:
        raise Unconvertible(f"its tokenizer is of the {model.get('type')} kind")
    tokens, kinds = _tokens(source)
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    ids = {token: number for number, token in enumerate(tokens)}
    if model.get("byte_fallback"):
        _add_sentencepiece(writer, source, tokens, kinds, merges)
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer(source))
        writer.add_token_merges([" ".join(merge) for merge in merges])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    _add_special_tokens(writer, source, ids)
    _add_chat_template(writer, source)


def add_bert_vocabulary(writer: gguf.GGUFWriter, source: SourceModel) -> None:
    model, normalizer = source.tokenizer["model"], source.tokenizer.get("normalizer") or {}
    if model.get("continuing_subword_prefix") != "##":
        raise Unconvertible(f"its tokenizer is of the {model.get('type', 'Unigram')} kind, not WordPiece")
    if not normalizer.get("lowercase") or normalizer.get("strip_accents") is False:
        raise Unconvertible("its tokenizer keeps case or accents, which llama.cpp's WordPiece drops")
    tokens, kinds = _tokens(source)
    writer.add_tokenizer_model("bert")
    writer.add_bos_token_id(model["vocab"]["[CLS]"])
    writer.add_eos_token_id(model["vocab"]["[SEP]"])
    writer.add_sep_token_id(model["vocab"]["[SEP]"])
    writer.add_unk_token_id(model["vocab"]["[UNK]"])
    writer.add_pad_token_id(model["vocab"]["[PAD]"])
    writer.add_mask_token_id(model["vocab"]["[MASK]"])
    # WordPiece marks a word's continuation; llama.cpp marks a word's start instead.
    writer.add_token_list(
        [
            token if kind != TokenType.NORMAL else token[2:] if token.startswith("##") else _SPACE + token
            for token, kind in zip(tokens, kinds, strict=True)
        ]
    )
    writer.add_token_types(kinds)


def _tokens(source: SourceModel) -> tuple[list[str], list[TokenType]]:
    """One for each row of the embedding matrix, which is often padded beyond the vocabulary."""
    known = {
        number: (token, TokenType.NORMAL) for token, number in source.tokenizer["model"]["vocab"].items()
    }
    later = source.json("tokenizer_config.json").get("added_tokens_decoder", {})
    added = [
        *source.tokenizer.get("added_tokens", ()),
        *({**each, "id": int(n)} for n, each in later.items()),
    ]
    for each in added:
        kind = TokenType.CONTROL if each.get("special") else TokenType.USER_DEFINED
        known[each["id"]] = (each["content"], kind)
    rows = [known.get(n) or (f"[PAD{n}]", TokenType.UNUSED) for n in range(source.config["vocab_size"])]
    return [token for token, _ in rows], [kind for _, kind in rows]


def _steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A tokenizer's stage as a flat list."""
    if not stage:
        return []
    inner = next((stage[key] for key in ("normalizers", "pretokenizers", "processors") if key in stage), None)
    return [stage] if inner is None else [step for each in inner for step in _steps(each)]


def _pre_tokenizer(source: SourceModel) -> str:
    if normalizers := _steps(source.tokenizer.get("normalizer")):
        raise Unconvertible(f"its tokenizer has a {normalizers[0]['type']} normalizer")
    steps = tuple(map(_describe_step, _steps(source.tokenizer.get("pre_tokenizer"))))
    if name := _PRE_TOKENIZERS.get((steps, bool(source.tokenizer["model"].get("ignore_merges")))):
        return name
    raise Unconvertible(f"its pre-tokenizer ({', '.join(steps) or 'none'}) is not a known one")


def _describe_step(step: dict[str, Any]) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "ByteLevel words" if step.get("use_regex", True) else "ByteLevel"
        case {"type": "Digits", "individual_digits": True}:
            return "single Digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False}:
            return pattern
    return json.dumps(step, ensure_ascii=False)


def _add_sentencepiece(
    writer: gguf.GGUFWriter,
    source: SourceModel,
    tokens: list[str],
    kinds: list[TokenType],
    merges: list[list[str]],
) -> None:
    starts_with_space = False
    for step in (*_steps(source.tokenizer.get("normalizer")), *_steps(source.tokenizer.get("pre_tokenizer"))):
        match step:
            case {"type": "Prepend", "prepend": "▁"}:
                starts_with_space = True
            case {"type": "Metaspace", "split": False}:
                starts_with_space |= step.get("prepend_scheme") != "never"
            case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
                pass
            case _:
                raise Unconvertible(f"its SentencePiece tokenizer has a {step['type']} step")
    # llama.cpp joins the pair whose result scores highest, so the order of merges gives the scores.
    ranks = {"".join(merge): rank for rank, merge in reversed(list(enumerate(merges)))}
    writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
    for number, token in enumerate(tokens):
        if re.fullmatch(r"<0x[0-9A-F]{2}>", token):
            kinds[number] = TokenType.BYTE
        elif token == source.tokenizer["model"].get("unk_token"):
            kinds[number] = TokenType.UNKNOWN
            writer.add_unk_token_id(number)
        elif kinds[number] == TokenType.USER_DEFINED:
            tokens[number] = token.replace(_SPACE, " ")
    _require_every_merge(
        {t for t, kind in zip(tokens, kinds, strict=True) if kind == TokenType.NORMAL}, merges
    )
    writer.add_tokenizer_model("llama")
    writer.add_add_space_prefix(starts_with_space)


def _require_every_merge(pieces: set[str], merges: list[list[str]]) -> None:
    """llama.cpp merges any two pieces that form a token, so the tokenizer must do the same."""
    listed = set(map(tuple, merges))
    for piece in pieces:
        for left, right in ((piece[:cut], piece[cut:]) for cut in range(1, len(piece))):
            if left in pieces and right in pieces and (left, right) not in listed:
                raise Unconvertible("its tokenizer has byte fallback, but not SentencePiece's merges")


def _add_special_tokens(writer: gguf.GGUFWriter, source: SourceModel, ids: dict[str, int]) -> None:
    settings = source.json("special_tokens_map.json") | source.json("tokenizer_config.json")

    def candidates(role: str) -> list[int]:
        token = settings.get(f"{role}_token")
        found = [ids.get(token["content"] if isinstance(token, dict) else token)]
        for config in (source.json("generation_config.json"), source.config):
            value = config.get(f"{role}_token_id")
            found += value if isinstance(value, list) else [value]
        return list(dict.fromkeys(n for n in found if isinstance(n, int) and 0 <= n < len(ids)))

    for beginning in candidates("bos")[:1]:
        writer.add_bos_token_id(beginning)
    # A chat model often has several ways to stop, and llama.cpp has three places for them.
    places = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
    for add, ending in zip(places, candidates("eos"), strict=False):
        add(ending)
    templates = [
        step["single"] for step in _steps(source.tokenizer.get("post_processor")) if "single" in step
    ]
    begins_with_token = any("SpecialToken" in template[0] for template in templates)
    writer.add_add_bos_token(begins_with_token or settings.get("add_bos_token") is True)


def _add_chat_template(writer: gguf.GGUFWriter, source: SourceModel) -> None:
    file = source.folder / "chat_template.jinja"
    if file.is_file():
        writer.add_chat_template(file.read_text(encoding="utf-8"))
    elif template := (source.json("tokenizer_config.json") | source.json("chat_template.json")).get(
        "chat_template"
    ):
        writer.add_chat_template(template)
