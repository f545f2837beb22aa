"""What the vendors refuse from their current models. Other names skip these rules."""

import hashlib
import json
import re
from io import BytesIO

import imagesize

from support.replies import Error

CLAUDE = re.compile(r"claude-\w+-5-[56]")
GPT = re.compile(r"gpt-(5\.6|6)")
MOST_OUTPUT = 128_000


def refusal(request):
    """The vendor's error for this request, or None."""
    model = str(request.body.get("model"))
    if request.anthropic and CLAUDE.match(model):
        if len(request.raw) > 32_000_000:
            return Error(413, "Request exceeds the maximum allowed number of bytes.", "request_too_large")
        reason = _claude(request)
    else:
        reason = GPT.match(model) and _gpt(request)
    return Error(400, reason) if reason else None


def signature(body, before):
    """What binds a thought to the system prompt, the tools and so many messages."""

    def blocks(content):
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [{**block, "cache_control": None} for block in content if block["type"] != "thinking"]

    prefix = [blocks(message["content"]) for message in body["messages"][:before]]
    whole = json.dumps([blocks(body.get("system", [])), body.get("tools"), prefix], sort_keys=True)
    return hashlib.sha256(whole.encode()).hexdigest()


def stale_thoughts(body):
    return [
        at
        for at, message in enumerate(body["messages"])
        if isinstance(message["content"], list)
        for block in message["content"]
        if block["type"] == "thinking" and block["signature"] != signature(body, at)
    ]


def _claude(request):
    body = request.body
    thinking = body.get("thinking", {})
    if body["max_tokens"] > MOST_OUTPUT:
        return f"max_tokens: {body['max_tokens']} > {MOST_OUTPUT}, which is the maximum allowed"
    off = "between_tools" if body["model"].startswith("claude-sonnet-5-5") else None
    if thinking.get("type", "adaptive") not in ("adaptive", "disabled" if "haiku" in body["model"] else off):
        return f'"thinking.type.{thinking["type"]}" is not supported for this model.'
    beta = "thinking-binding-controls-2026-08-01" in request.headers.get("anthropic-beta", "").split(",")
    if "block_binding" in thinking and not (beta and thinking["type"] == "adaptive"):
        return "thinking.block_binding: Extra inputs are not permitted"
    drops = thinking.get("block_binding") == {"prefix_mismatch_behavior": "drop_block"}
    if not drops and (stale := stale_thoughts(body)):
        return f"messages.{stale[0]}: Invalid `signature`. The block is bound to a different conversation."
    return _images(request.images) or _tools(tool["input_schema"] for tool in body.get("tools", ()))


def _images(images):
    side = 2000 if len(images) > 20 else 8000
    if len(images) > 100:
        return "too much media: over 100 images"
    for image in images:
        if len(image) * 4 / 3 > 5 * 2**20:
            return "image exceeds 5 MB maximum"
        if max(imagesize.get(BytesIO(image))) > side:
            return f"At least one of the image dimensions exceed max allowed size: {side} pixels"
    return None


def _gpt(request):
    body = request.body
    if "max_tokens" in body:
        return "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    if body.get("max_completion_tokens", body.get("max_output_tokens", 0)) > MOST_OUTPUT:
        return f"max_tokens is too large. This model supports at most {MOST_OUTPUT} completion tokens."
    if request.path.endswith("/completions") and body.get("tools") and body.get("reasoning_effort") != "none":
        return (
            "Function tools with reasoning_effort are not supported here. Please use /v1/responses instead."
        )
    return _tools(tool.get("function", tool)["parameters"] for tool in body.get("tools", ()))


def _tools(schemas):
    if any({"oneOf", "anyOf", "allOf"} & schema.keys() for schema in schemas):
        return "A tool's schema does not support oneOf, allOf, or anyOf at the top level"
    return None
