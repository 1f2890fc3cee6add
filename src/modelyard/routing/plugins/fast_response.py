"""`fast_response`: a fixed answer, with no backend."""

from modelyard.config.schema.routing import plugins
from modelyard.delivery.plan import Inner, Plan, Stage
from modelyard.delivery.replies.sink import Sink
from modelyard.protocols.call import Call
from modelyard.protocols.conversation import Conversation
from modelyard.protocols.errors import invalid_request
from modelyard.protocols.neutral.events import Finished, TextDelta, Usage
from modelyard.routing.decisions.evaluation import Grounds
from modelyard.routing.plugins.plugin import Plugin, answer


class FastResponse(Plugin[plugins.FastResponseSettings]):
    def stage(self, grounds: Grounds) -> Stage:
        return self._respond

    async def _respond(self, call: Call, plan: Plan, sink: Sink, inner: Inner) -> None:
        message = self.settings.message
        if not isinstance(call.dialect, Conversation):
            raise invalid_request(message)
        said = [TextDelta(message)] if message else []
        media_type, body = call.dialect.render(call, [*said, Finished("end", Usage())])
        headers = [(b"content-type", media_type), (b"x-vsr-fast-response", b"true")]
        await answer(plan, sink, b"fast_response", headers, body)
