"""sd-server: the default settings and LoRAs that it is sent, and the reports on its jobs."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from modelyard.protocols.body import Body
from modelyard.protocols.engine_apis.generation import unquoted
from modelyard.protocols.exchange import Exchange

JOBS_PATH = "/sdcpp/v1/jobs"
_SDAPI_DEFAULTS = (
    *("width", "height", "steps", "cfg_scale", "clip_skip", "seed", "sampler_name", "scheduler"),
    *("negative_prompt", "denoising_strength"),
)
_SDAPI = ("sdapi_txt2img", "sdapi_img2img")
_EXTRA_ARGS = "sd_cpp_extra_args"


class AppliedLora(NamedTuple):
    name: str
    path: str
    scale: float


def fill_in_defaults(defaults: Mapping[str, Any], overwrites: bool, exchange: Exchange) -> None:
    body = exchange.body
    if body is not None and exchange.dialect.name in _SDAPI:
        for key, value in defaults.items():
            if key in _SDAPI_DEFAULTS and (overwrites or body.get(key) is None):
                body[key] = value if key == "negative_prompt" else unquoted(value)


def add_loras(loras: list[AppliedLora], exchange: Exchange) -> None:
    body, dialect = exchange.body, exchange.dialect.name
    if body is None or not loras:
        return
    if dialect in (*_SDAPI, "sdcpp_img_gen", "sdcpp_vid_gen"):
        sent = body.get("lora")
        sent = sent if isinstance(sent, list) else []
        named = [lora.get("path") for lora in sent if isinstance(lora, dict)]
        own = [{"path": lora.name, "multiplier": lora.scale} for lora in loras]
        body["lora"] = [*(lora for lora in own if lora["path"] not in named), *sent]
    elif dialect == "image_generations":
        prompt = body.get("prompt")  # this route takes other settings inside the prompt, and whole paths
        if isinstance(prompt, str) and _EXTRA_ARGS not in prompt:
            own = [{"path": lora.path, "multiplier": lora.scale} for lora in loras]
            body["prompt"] = f"{prompt}<{_EXTRA_ARGS}>{json.dumps({'lora': own})}</{_EXTRA_ARGS}>"


def job_path(report: Body) -> str:
    return f"{JOBS_PATH}/{quote(str(report.get('id')), safe='')}"


def read_job(report: Body, own_id: str) -> tuple[bytes, bool]:
    """The report under our own ID, and whether the job is over."""
    report["id"] = own_id
    if "poll_url" in report:
        report["poll_url"] = f"{JOBS_PATH}/{own_id}"
    return report.encode(), report.get("status") in ("completed", "failed", "cancelled")


def lost_job(reason: str) -> Body:
    return Body({"status": "failed", "error": {"code": "engine_lost", "message": reason}})
