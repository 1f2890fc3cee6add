"""Image operations: OpenAI's, `/sdapi`, sd-server's own and ComfyUI's. All are relayed."""

import re
from urllib.parse import urlencode

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.model_field import Operation, query_of

_SAMPLERS = {
    "Euler": "k_euler",
    "Euler a": "k_euler_a",
    "Heun": "k_heun",
    "DPM++ 2M": "k_dpmpp_2m",
    "LCM": "k_lcm",
}
# Front ends fetch these on connecting. With nothing loaded they get what both image engines have.
UNTIL_LOADED: dict[str, object] = {
    "samplers": [{"name": name, "aliases": [alias], "options": {}} for name, alias in _SAMPLERS.items()],
    "schedulers": [{"name": name, "label": name} for name in ("discrete", "karras", "exponential")],
    "upscalers": [{"name": "None", "model_name": None, "model_path": None, "model_url": None, "scale": 1}],
    "latent-upscale-modes": [],
    "loras": [],
    "sd-vae": [],
    "sd-modules": [],
    "progress": {"progress": 0, "eta_relative": 0, "state": {"job_count": 0}, "current_image": None},
}
EMPTY_COMFYUI_QUEUE: object = {"queue_running": [], "queue_pending": []}


class OpenAiImages(Operation):
    can_stream = True


class ComfyUi(Operation):
    """The engine gets the call's own target, so nothing in it may look like another of its routes.

    KoboldCpp does not know these paths when they have a query, except for `/view`.
    """

    needs_body = False
    _PATH = re.compile(r"/(?:history/[0-9a-f-]+|object_info/[A-Z]\w*|(?!history/|object_info/).*)")
    _VIEW_KEYS = ("filename", "subfolder", "type")

    def read_call(self, method: str, target: str, headers: dict[bytes, bytes], raw: bytes) -> Call:
        path = target.partition("?")[0].removesuffix("/")
        if not self._PATH.fullmatch(path):
            raise GatewayError(404, "not_found", f"{path[:200]} names no prompt or node.")
        call = super().read_call(method, target, headers, raw)
        query = urlencode([field for field in query_of(call) if field[0] in self._VIEW_KEYS])
        call.target = f"{path}?{query}" if query and path == "/view" else path
        return call


IMAGE_GENERATIONS = OpenAiImages("image_generations", "image")
IMAGE_EDITS = OpenAiImages("image_edits", "image")
COMFYUI = ComfyUi("comfyui", "image")
INTERROGATE = Operation("sdapi_interrogate", "text")  # it is the text model that describes a picture
SDCPP_JOB = Operation("sdcpp_job", "image")


def sdapi(operation: str) -> Operation:
    return Operation(f"sdapi_{operation.replace('-', '_')}", "image")


def sdcpp(operation: str) -> Operation:
    return Operation(f"sdcpp_{operation}", "image")


def sdapi_model(name: str, weights_name: str | None, config_name: str | None) -> dict[str, str]:
    return {
        "title": name,
        "model_name": name,
        "hash": "",
        "sha256": "",
        "filename": weights_name or name,
        "config": config_name or "",
    }


def sdapi_options(model: str | None) -> dict[str, str]:
    return {"sd_model_checkpoint": model or "", "samples_format": "png"}
