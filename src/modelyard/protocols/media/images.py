"""Image operations: OpenAI's, `/sdapi`, sd-server's own and ComfyUI's. All are relayed."""

import re
from urllib.parse import urlencode

from modelyard.protocols.call import Call
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.model_field import Operation, query_of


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
