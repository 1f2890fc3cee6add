"""A Chat Completions workload as a Gemini client would send it. No backend dialect can write one."""

import json


def gemini_path(chat_request):
    operation = "streamGenerateContent?alt=sse" if chat_request.get("stream") else "generateContent"
    return f"/v1beta/models/{chat_request['model']}:{operation}"


def gemini_request(chat_request):
    request, names = {"contents": []}, {}
    for message in chat_request["messages"]:
        role, content = message["role"], message["content"]
        parts = [{"text": content}] if isinstance(content, str) else list(map(_part, content))
        for call in message.get("tool_calls", ()):
            names[call["id"]] = name = call["function"]["name"]
            arguments = json.loads(call["function"]["arguments"])
            parts.append({"functionCall": {"id": call["id"], "name": name, "args": arguments}})
        if role == "tool":
            call_id = message["tool_call_id"]
            result = {"id": call_id, "name": names[call_id], "response": {"output": content}}
            parts = [{"functionResponse": result}]
        if role == "system":
            request["systemInstruction"] = {"parts": parts}
        else:
            request["contents"].append({"role": "model" if role == "assistant" else "user", "parts": parts})
    if tools := chat_request.get("tools"):
        request["tools"] = [{"functionDeclarations": [_declaration(**tool["function"]) for tool in tools]}]
    if cap := chat_request.get("max_tokens"):
        request["generationConfig"] = {"maxOutputTokens": cap}
    return request


def _part(part):
    if "text" in part:
        return {"text": part["text"]}
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"inlineData": {"mimeType": media_type, "data": data}}


def _declaration(name, description, parameters):
    """As Gemini CLI declares its tools."""
    return {"name": name, "description": description, "parametersJsonSchema": parameters}
