"""Every way in which a backend is known to differ from its dialect.

The catalog's providers.toml gives them to providers, and `model_names` to models. `rules` says what is done.
"""

from typing import Literal

Quirk = Literal[
    # Whose API or model it is.
    "openai_fields",  # a translated request holds only what OpenAI's API has
    "openai_model",  # by its name too, since the provider `openai` may be pointed at any server
    "openai_tokens",  # its embedding models read OpenAI's token IDs, whatever they are called
    "claude",
    "gemini_fields",  # signs its tool calls, and takes a PDF as it takes an image
    "reasoning_details",  # where OpenRouter puts Gemini's signatures
    "mistral_template",  # call IDs of nine characters, and no user message straight after a tool's
    "reads_billing_header",  # Claude Code's first system block
    # Parameters.
    "lists_optional_fields",  # and refuses the other samplers
    "needs_completion_cap",  # `max_completion_tokens`
    "lacks_completion_cap",  # and reads only `max_tokens`
    "refuses_samplers",
    "refuses_samplers_while_thinking",
    "refuses_stop",
    "refuses_stream_options",  # and reports a stream's usage unasked
    "refuses_storage_fields",  # `store` and `metadata`
    "renames_seed",  # reads it as `random_seed`
    "takes_suffix",  # its text completions fill in the middle
    # Reasoning.
    "lacks_reasoning",
    "lists_efforts",  # and refuses the others
    "lacks_effort",  # thinks only within a budget
    "thinks_only_if_asked",
    "stops_thinking_by_effort",  # "none" suits any model, and `chat_template_kwargs` are ignored
    "binds_thinking",  # to everything before it, and refuses it once any of that has changed
    # The history.
    "refuses_past_reasoning",  # `reasoning_content` in a Chat history
    "needs_past_reasoning",  # on every assistant message there
    "renames_past_reasoning",  # reads it as `reasoning`
    "refuses_reply_fields",  # what SDKs leave in a message that they got and send back
    "refuses_cache_control",
    "refuses_prefill",  # a last message that is the assistant's
    "lacks_developer_role",
    "lacks_late_system",  # a system message that is not the first of all
    # Tools and schemas.
    "refuses_chat",  # the model is served on Responses alone
    "refuses_tools_on_chat",  # unless it is told not to reason
    "refuses_forced_tool",
    "refuses_forced_tool_while_thinking",
    "lacks_named_tool_choice",  # refuses or ignores an object, but obeys "required"
    "needs_plain_tool_names",  # up to 64 letters, digits, underscores and hyphens
    "needs_object_parameters",  # no `anyOf` or the like at the top of a tool's schema
    "compiles_schemas",  # to a llama.cpp grammar, and refuses the request if one cannot be
    "lacks_json_object",  # but takes a schema
    "lacks_json_schema",
    "needs_json_mentioned",  # in the prompt, for `json_object`
]
