"""What all of Kobold's operations share."""

from modelyard.protocols.body import encode_json
from modelyard.protocols.errors import GatewayError
from modelyard.protocols.model_field import Operation


class KoboldDialect(Operation):
    def error_body(self, error: GatewayError) -> bytes:
        """KoboldCpp's `detail`, and the `error` that SillyTavern looks for when it asked for a stream."""
        kind = "bad_input" if error.status < 500 else "service_unavailable"
        return encode_json(
            {
                "detail": {"msg": error.message, "type": kind},
                "error": {"message": error.message, "code": error.code},
            }
        )

    def error_event(self, error: GatewayError) -> bytes:
        fields = {"token": "", "finish_reason": "error", "error": {"message": error.message}}
        return b"event: message\ndata: %b\n\n" % encode_json(fields)


class KoboldControl(KoboldDialect):
    needs_body = False


KOBOLD = KoboldDialect("kobold", "text")
KOBOLD_CHECK = KoboldControl("kobold_check", "text")
KOBOLD_ABORT = KoboldControl("kobold_abort", "text")
KOBOLD_PERF = KoboldDialect("kobold_perf", "text")
