"""`workflows` as a graph: roles in turn, written in the document or planned by a model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from modelyard.config.compat.prompt_template import template
from modelyard.config.schema.routing.loopers import WorkflowRole, WorkflowsSettings
from modelyard.gateway.graphs.flow import Flow
from modelyard.gateway.graphs.loopers import OWN_FORMAT, Panel, round_of, sampled
from modelyard.gateway.graphs.run import GraphRun
from modelyard.gateway.graphs.steps import AskModel, Branch, Respond, Step, follow, in_sequence
from modelyard.gateway.graphs.transforms import Keep, Prompt, Recall
from modelyard.protocols.errors import GatewayError

_CONTEXT = template("{{original}}{{if responses}}\n\nWork on this so far:\n\n{{responses}}{{end}}")
_FINAL = "Use that work to write the best answer to the request. Do not mention the work itself."
_PLANNING = (
    "Do not answer this yet. Plan the work in at most {steps} steps, each done by 1 to {width} of these "
    'models: {models}. Reply with only a JSON object: {{"steps": [{{"name": "...", "models": ["..."], '
    '"prompt": "what the step must do", "access_list": ["names of the earlier steps that it needs"]}}]}}'
)


def workflows(settings: WorkflowsSettings, panel: Panel) -> Sequence[Step]:
    if settings.mode == "static":
        return _of_roles(settings.roles, settings, panel)
    models = json.dumps(list(dict.fromkeys(each.model for each in panel.members)))
    planning = _PLANNING.format(steps=settings.max_steps, width=settings.max_parallel, models=models)
    changes = OWN_FORMAT | sampled(settings)
    if settings.planner.max_completion_tokens:
        changes["max_output_tokens"] = settings.planner.max_completion_tokens
    carry_out = _CarryOut(settings, panel)

    async def may_go_on(run: GraphRun, flow: Flow) -> bool:
        return flow.error is None or settings.on_error == "skip"

    return [
        Prompt(_CONTEXT, planning),
        AskModel(panel.named(settings.planner.model), changes, key="plan"),
        Branch([(may_go_on, [carry_out])]),
    ]


def _of_roles(roles: Sequence[WorkflowRole], settings: WorkflowsSettings, panel: Panel) -> Sequence[Step]:
    changes, steps, earlier = sampled(settings), list[Step](), list[str]()
    for role in roles:
        workers = panel.among(role.models) or panel.members[:1]
        calls = [[AskModel(each, changes, key=(role.name, at))] for at, each in enumerate(workers)]
        steps += [
            Recall(earlier[:] if role.access_list is None else role.access_list),
            Prompt(_CONTEXT, role.prompt or f"Your role: {role.name}.", is_afresh=True),
            round_of(calls, settings, most_at_once=settings.max_parallel),
            _HandOverToolCalls(),
            Keep(role.name, settings.include_intermediate_responses),
        ]
        earlier.append(role.name)
    prompt = Prompt(_CONTEXT, settings.final.prompt or _FINAL, is_afresh=True)
    final = AskModel(
        panel.named(settings.final.model or settings.planner.model), changes, panel.contract, True
    )
    return in_sequence([*steps, Recall(earlier), prompt, final])


class _HandOverToolCalls(Step):
    """Only the client can run a tool. The graph goes on when the result comes back."""

    async def take(self, run: GraphRun, flow: Flow) -> None:
        if calling := [each for each in flow.results if each.answer.tool_calls]:
            flow.succeed(calling)
            await Respond().take(run, flow)


@dataclass(slots=True)
class _CarryOut(Step):
    settings: WorkflowsSettings
    panel: Panel

    async def take(self, run: GraphRun, flow: Flow) -> None:
        roles = self._read(flow.results[0].answer.text) if flow.results else []
        if not roles and self.settings.on_error == "fail":
            message = "The planner wrote no usable plan. Choose a stronger one, or set on_error: skip."
            raise GatewayError(502, "invalid_plan", message)
        everyone = tuple(each.model for each in self.panel.members[: self.settings.max_parallel])
        roles = roles or [WorkflowRole(name="solve", models=everyone, prompt="Answer the request.")]
        await follow(_of_roles(roles, self.settings, self.panel), run, flow)

    def _read(self, text: str) -> list[WorkflowRole]:
        """A plan is a model's words: it can use no model but the decision's, and no more than is allowed."""
        allowed, roles = {each.model for each in self.panel.members}, {}
        try:
            plan, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
            for step in plan["steps"][: self.settings.max_steps]:
                role = WorkflowRole.model_validate(step)
                models = tuple(each for each in role.models if each in allowed)[: self.settings.max_parallel]
                if not models or role.name in roles:
                    return []
                seen = role.access_list and tuple(dict.fromkeys(role.access_list))
                roles[role.name] = role.model_copy(update={"models": models, "access_list": seen})
        except (ValueError, LookupError, TypeError, RecursionError):
            return []
        return list(roles.values())
