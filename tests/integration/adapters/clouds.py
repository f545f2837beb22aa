"""Bedrock, Vertex and Azure as Pydantic AI models at a local server, and what those services send."""

import json
import struct
import zlib
from functools import cache

from integration.models.loopback import sse

SECRET = "made-up-5ecret-0123456789"
CLAUDE = "us.anthropic.claude-sonnet-5-5"


@cache
def _aws(load):
    """One session reads boto's service descriptions once."""
    return load("boto3").Session("AKIAMADEUP0123456789", SECRET, region_name="us-east-1")


def bedrock(load, url, name=CLAUDE, **options):
    client = _aws(load).client("bedrock-runtime", endpoint_url=url)
    provider = load("pydantic_ai.providers.bedrock").BedrockProvider(bedrock_client=client)
    return load("pydantic_ai.models.bedrock").BedrockConverseModel(name, provider=provider, **options)


def vertex(load, url, name="gemini-3.8-flash", **options):
    provider = load("pydantic_ai.providers.google_cloud").GoogleCloudProvider(
        credentials=load("google.oauth2.credentials").Credentials(SECRET),
        project="shop",
        location="global",
        base_url=url,
        retry_options={"attempts": 3},
    )
    return load("pydantic_ai.models.google").GoogleModel(name, provider=provider, **options)


def azure(load, url, name="gpt-4.1", kind="OpenAIChatModel", **options):
    provider = load("pydantic_ai.providers.azure").AzureProvider(
        azure_endpoint=url, api_key=SECRET, api_version="2024-10-21"
    )
    return getattr(load("pydantic_ai.models.openai"), kind)(name, provider=provider, **options)


def frame(name, payload, kind="event"):
    """One message of AWS's binary event stream."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    head = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack(">II", len(head) + len(body) + 16, len(head))
    message += struct.pack(">I", zlib.crc32(message)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def delta(index, **content):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": content})


def gemini(*parts, reason=None, **more):
    candidate = {"content": {"role": "model", "parts": parts}} | ({"finishReason": reason} if reason else {})
    return sse({"candidates": [candidate], **more})


def completion(*choices, **more):
    return sse(
        {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, **more}
    )


def opening(cloud, *texts):
    if cloud is bedrock:
        return frame("messageStart", {"role": "assistant"}) + b"".join(delta(1, text=each) for each in texts)
    if cloud is vertex:
        return b"".join(gemini({"text": each}) for each in texts)
    return b"".join(completion({"index": 0, "delta": {"content": each}}) for each in texts)


def thinking_and_call(cloud):
    """Reasoning signed with "c2lnbmVk", some text, and a call of `orders`."""
    if cloud is vertex:
        use = {"functionCall": {"name": "orders", "args": {"n": 1}}, "thoughtSignature": "c2lnbmVk"}
        return gemini({"text": "Hmm.", "thought": True}) + gemini({"text": "Looking."}) + gemini(use)
    start = {"contentBlockIndex": 2, "start": {"toolUse": {"toolUseId": "t1", "name": "orders"}}}
    return (
        delta(0, reasoningContent={"text": "Hmm."})
        + delta(0, reasoningContent={"signature": "c2lnbmVk"})
        + delta(1, text="Looking.")
        + frame("contentBlockStart", start)
        + delta(2, toolUse={"input": '{"n":'})
        + delta(2, toolUse={"input": "1}"})
    )


def ending(cloud, stop="end"):
    """The prompt has 100 tokens, of which 60 are read from the cache, and the reply has 5."""
    at = ["end", "max_tokens", "refusal"].index(stop)
    if cloud is bedrock:
        usage = {
            "inputTokens": 30,
            "cacheReadInputTokens": 60,
            "cacheWriteInputTokens": 10,
            "outputTokens": 5,
        }
        reason = ["end_turn", "max_tokens", "guardrail_intervened"][at]
        return frame("messageStop", {"stopReason": reason}) + frame("metadata", {"usage": usage})
    if cloud is vertex:
        usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60}
        usage |= {"candidatesTokenCount": 2, "thoughtsTokenCount": 3}
        return gemini(reason=["STOP", "MAX_TOKENS", "SAFETY"][at], usageMetadata=usage)
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105}
    last = {"index": 0, "delta": {}, "finish_reason": ["stop", "length", "content_filter"][at]}
    return completion(last) + completion(usage=usage | {"prompt_tokens_details": {"cached_tokens": 60}})


def refuse(server, cloud, status, name, message, **headers):
    body = (
        {"message": message}
        if cloud is bedrock
        else {"error": {"code": status, "message": message, "status": name}}
    )
    headers |= {"x-amzn-errortype": name, "content-type": "application/json"}
    server.answer(json.dumps(body).encode(), status=status, headers=headers)
