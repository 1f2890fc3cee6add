"""Images: OpenAI's routes, `/sdapi`, sd-server's jobs and ComfyUI."""

from msgspec import Raw

from modelyard.delivery.model import Model
from modelyard.delivery.replies.sink import Collector, Sink
from modelyard.gateway.loading import ask_if_loaded, first_on_a_node
from modelyard.protocols.errors import JSON_HEADER, GatewayError
from modelyard.protocols.media.images import (
    COMFYUI,
    EMPTY_COMFYUI_QUEUE,
    IMAGE_EDITS,
    IMAGE_GENERATIONS,
    INTERROGATE,
    SDCPP_JOB,
    UNTIL_LOADED,
    sdapi,
    sdapi_model,
    sdapi_options,
    sdcpp,
)
from modelyard.protocols.media.sd_server import JOBS_PATH
from modelyard.server.route import HttpRequest, Route, always, send_json
from modelyard.server.routes.choosing import chosen_model, load_chosen_model, model_if_any
from modelyard.server.routes.models import json_list, visible_models

_OPTIONS = sdapi("options")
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
    return sdapi_model(name, weights_name, config_name)


async def _show_options(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    model_if_any(incoming, call)
    await send_json(sink, sdapi_options(call.model))


async def _set_options(incoming: HttpRequest, sink: Sink) -> None:
    call = incoming.call()
    if call.model:
        await load_chosen_model(incoming, call)
        if (cluster := incoming.gateway.cluster) and (model := chosen_model(incoming, call)):
            cluster.choose_image_model(model.name)
    await send_json(sink, {})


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
    *(_listing(operation, until_loaded) for operation, until_loaded in UNTIL_LOADED.items()),
    Route("GET", "/sdapi/v1/sd-models", _OPTIONS, _list_models),
    Route("GET", "/sdapi/v1/options", _OPTIONS, _show_options),
    Route("POST", "/sdapi/v1/options", _OPTIONS, _set_options),
    Route("POST", "/sdapi/v1/refresh-checkpoints", _OPTIONS, always({})),  # the folder is watched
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
    Route("GET", "/queue", COMFYUI, always(EMPTY_COMFYUI_QUEUE)),
    Route("POST", "/interrupt", COMFYUI, always({})),
]
