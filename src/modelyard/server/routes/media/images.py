"""Images: OpenAI's routes, `/sdapi`, sd-server's jobs and ComfyUI."""

from msgspec import Raw

from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Collector, Sink
from modelyard.gateway.loading import ask_if_loaded, first_on_a_node
from modelyard.protocols.errors import JSON_HEADER, GatewayError
from modelyard.protocols.media.images import (
    COMFYUI,
    IMAGE_EDITS,
    IMAGE_GENERATIONS,
    INTERROGATE,
    SDCPP_JOB,
    sdapi,
    sdcpp,
)
from modelyard.server.route import Handler, HttpRequest, Route, send_json
from modelyard.server.routes.choosing import chosen_model, load_chosen_model, model_if_any
from modelyard.server.routes.media.image_jobs import JOBS_PATH
from modelyard.server.routes.models import json_list, visible_models

_OPTIONS = sdapi("options")
_SAMPLERS = {
    "Euler": "k_euler",
    "Euler a": "k_euler_a",
    "Heun": "k_heun",
    "DPM++ 2M": "k_dpmpp_2m",
    "LCM": "k_lcm",
}
# Front ends fetch these on connecting. With nothing loaded they get what both image engines have.
_UNTIL_LOADED: dict[str, object] = {
    "samplers": [{"name": name, "aliases": [alias], "options": {}} for name, alias in _SAMPLERS.items()],
    "schedulers": [{"name": name, "label": name} for name in ("discrete", "karras", "exponential")],
    "upscalers": [{"name": "None", "model_name": None, "model_path": None, "model_url": None, "scale": 1}],
    "latent-upscale-modes": [],
    "loras": [],
    "sd-vae": [],
    "sd-modules": [],
    "progress": {"progress": 0, "eta_relative": 0, "state": {"job_count": 0}, "current_image": None},
}
_RELAYED = ("txt2img", "img2img", "upscale", "extra-single-image")
_COMFYUI_RESULTS = ("/history", "/history/{prompt}", "/view")
_COMFYUI_GETS = ("/object_info", "/object_info/{node}", "/system_stats", "/models/checkpoints")


async def _list_models(incoming: HttpRequest, sink: Sink) -> None:
    entries = (_entry(incoming, name, model) for name, model in visible_models(incoming, "image"))
    await sink.send(200, [JSON_HEADER], await json_list(entries))


def _entry(incoming: HttpRequest, name: str, model: Model | None) -> dict[str, str]:
    entry = incoming.gateway.yard.catalog.names.get(name)
    weights_name = config_name = None
    if entry and entry.config and (weights := entry.config.model_for("image")):
        weights_name, config_name = weights.name, entry.config.file.name
    elif remote := first_on_a_node(model):
        weights_name, config_name = remote.image_filename, remote.config_filename
    return {
        "title": name,
        "model_name": name,
        "hash": "",
        "sha256": "",
        "filename": weights_name or name,
        "config": config_name or "",
    }


async def _show_options(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    model_if_any(incoming, call)
    await send_json(sink, {"sd_model_checkpoint": call.model or "", "samples_format": "png"})


async def _set_options(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    if call.model:
        await load_chosen_model(incoming, call)
        if (cluster := incoming.gateway.cluster) and (model := chosen_model(incoming, call)):
            cluster.choose_image_model(model.name)
    await send_json(sink, {})


def _always(answer: object) -> Handler:
    return lambda incoming, sink: send_json(sink, answer)


def _listing(operation: str, until_loaded: object) -> Route:
    async def answer(incoming: HttpRequest, sink: Sink) -> None:
        call = incoming.call()
        reply = await ask_if_loaded(incoming.gateway, model_if_any(incoming, call), call)
        await send_json(sink, Raw(reply) if reply else until_loaded)

    return Route("GET", f"/sdapi/v1/{operation}", sdapi(operation), answer)


async def _draw(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    with incoming.state.last_images.drawing(call):
        await incoming.gateway.pipeline.handle(call, sink)


async def _show_last_image(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    await incoming.gateway.pipeline.handle(call, reply := Collector())
    # Checked afterwards, because another caller's image may have been made while this waited.
    if not incoming.state.last_images.may_see(call, call.trace.model):
        message = "KoboldCpp keeps only its last image, which another caller has asked for since. Ask again."
        raise GatewayError(404, "not_found", message)
    await sink.send(reply.status, reply.headers, bytes(reply.body))


async def _submit_job(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    chosen_model(incoming, call)
    plan = await incoming.gateway.pipeline.plan(call)  # for the caller's limits and budget
    report = await incoming.state.image_jobs.submit(plan.candidates[0].model, call)
    await sink.send(202, [JSON_HEADER, *plan.headers], report)


async def _show_job(incoming: HttpRequest, sink: Sink) -> None:
    report = incoming.state.image_jobs.report(incoming.params["id"], incoming.caller)
    await sink.send(200, [JSON_HEADER], report)


async def _cancel_job(incoming: HttpRequest, sink: Sink) -> None:
    report = await incoming.state.image_jobs.cancel(incoming.params["id"], incoming.caller)
    await sink.send(200, [JSON_HEADER], report)


ROUTES = [
    Route("POST", "/v1/images/generations", IMAGE_GENERATIONS, _draw),
    Route("POST", "/v1/images/edits", IMAGE_EDITS, _draw),
    *(Route("POST", f"/sdapi/v1/{operation}", sdapi(operation), _draw) for operation in _RELAYED),
    Route("POST", "/sdapi/v1/interrogate", INTERROGATE),
    *(_listing(operation, until_loaded) for operation, until_loaded in _UNTIL_LOADED.items()),
    Route("GET", "/sdapi/v1/sd-models", _OPTIONS, _list_models),
    Route("GET", "/sdapi/v1/options", _OPTIONS, _show_options),
    Route("POST", "/sdapi/v1/options", _OPTIONS, _set_options),
    Route("POST", "/sdapi/v1/refresh-checkpoints", _OPTIONS, _always({})),  # the folder is watched
    Route("GET", "/sdcpp/v1/capabilities", sdcpp("capabilities")),
    Route("POST", "/sdcpp/v1/img_gen", sdcpp("img_gen"), _submit_job),
    Route("POST", "/sdcpp/v1/vid_gen", sdcpp("vid_gen"), _submit_job),
    Route("GET", JOBS_PATH + "/{id}", SDCPP_JOB, _show_job),
    Route("POST", JOBS_PATH + "/{id}/cancel", SDCPP_JOB, _cancel_job),
    Route("POST", "/prompt", COMFYUI, _draw),
    Route("POST", "/upload/image", COMFYUI),
    *(Route("GET", path, COMFYUI, _show_last_image) for path in _COMFYUI_RESULTS),
    *(Route("GET", path, COMFYUI) for path in _COMFYUI_GETS),
    # KoboldCpp has neither. Its /prompt answers once the image is made, so a client has nothing queued.
    Route("GET", "/queue", COMFYUI, _always({"queue_running": [], "queue_pending": []})),
    Route("POST", "/interrupt", COMFYUI, _always({})),
]
