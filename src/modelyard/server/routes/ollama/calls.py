"""What Ollama's handlers share."""

from modelyard.protocols.call import Call
from modelyard.protocols.errors import invalid_request
from modelyard.server.route import HttpRequest
from modelyard.server.routes.choosing import drop_decoration


def read_call(incoming: HttpRequest) -> Call:
    call = incoming.call()
    if call.model is None and call.dialect.requires_model:
        raise invalid_request("model is required. GET /api/tags lists them.", "model", "model_required")
    drop_decoration(incoming, call, suffix=":latest")
    return call
