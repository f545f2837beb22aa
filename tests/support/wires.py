"""Replies as each vendor puts them on the wire. A stream is its content, then its ending."""

import json

from support.replies import Error
from support.vendor_rules import CLAUDE, signature

CHAT_STOPS = {
    "end_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
}
ANTHROPIC_STOPS = {chat: anthropic for anthropic, chat in CHAT_STOPS.items()}
ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def halves(text):
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]


class Chat:
    def __init__(self, request, number):
        self.request = request
        self.number = number

    def overflow(self, window):
        message = (
            f"This model's maximum context length is {window} tokens. However, your messages resulted in "
            f"{self.request.tokens} tokens. Please reduce the length of the messages."
        )
        return Error(400, message, "context_length_exceeded")

    def envelope(self, error):
        kind = "server_error" if error.status >= 500 else "invalid_request_error"
        return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}

    def content(self, reply, usage):
        yield self._delta({"role": "assistant", "content": ""})
        for piece in halves(reply.text):
            yield self._delta({"content": piece})
        for index, (name, arguments) in enumerate(reply.calls):
            head = {"index": index, "id": f"call_{self.number}_{index}", "type": "function"}
            yield self._delta({"tool_calls": [{**head, "function": {"name": name, "arguments": ""}}]})
            for piece in halves(arguments):
                yield self._delta({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})

    def ending(self, stop, usage):
        yield self._delta({}, CHAT_STOPS.get(stop, stop))
        if self.request.body.get("stream_options", {}).get("include_usage"):
            counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
            yield self._chunk(choices=[], usage=counts)
        yield "data: [DONE]\n\n"

    def _delta(self, delta, finish=None):
        return self._chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def _chunk(self, **fields):
        head = {"id": f"chatcmpl-{self.number}", "object": "chat.completion.chunk"}
        return f"data: {json.dumps({**head, 'model': self.request.body.get('model'), **fields})}\n\n"


class Anthropic:
    def __init__(self, request, number):
        self.request = request
        self.number = number

    def overflow(self, window):
        return Error(400, f"prompt is too long: {self.request.tokens} tokens > {window} maximum")

    def envelope(self, error):
        kind = error.code or ANTHROPIC_ERRORS.get(error.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def content(self, reply, usage):
        message = {"id": f"msg_{self.number}", "type": "message", "role": "assistant", "content": []}
        message |= {
            "model": self.request.body.get("model"),
            "usage": {"input_tokens": usage[0], "output_tokens": 1},
        }
        yield event("message_start", message=message)
        yield event("ping")
        blocks = [({"type": "text", "text": ""}, "text_delta", "text", reply.text)] if reply.text else []
        for index, (name, arguments) in enumerate(reply.calls):
            block = {"type": "tool_use", "id": f"toolu_{self.number}_{index}", "name": name, "input": {}}
            blocks.append((block, "input_json_delta", "partial_json", arguments))
        body = self.request.body
        if CLAUDE.match(str(body.get("model"))) and body.get("thinking", {}).get("type") != "disabled":
            signed = signature(body, len(body["messages"]))
            blocks.insert(0, ({"type": "thinking", "thinking": ""}, "signature_delta", "signature", signed))
        for index, (block, kind, key, text) in enumerate(blocks):
            yield event("content_block_start", index=index, content_block=block)
            for piece in halves(text):
                yield event("content_block_delta", index=index, delta={"type": kind, key: piece})
            if not (reply.hang or reply.cut):
                yield event("content_block_stop", index=index)

    def ending(self, stop, usage):
        delta = {"stop_reason": ANTHROPIC_STOPS.get(stop, stop), "stop_sequence": None}
        yield event("message_delta", delta=delta, usage={"output_tokens": usage[1]})
        yield event("message_stop")


class Responses(Chat):
    """Every reply opens with encrypted reasoning, as a reasoning model's does."""

    def overflow(self, window):
        return Error(400, "Your input exceeds the context window of this model.", "context_length_exceeded")

    def content(self, reply, usage):
        yield event("response.created", response={"id": f"resp_{self.number}", "status": "in_progress"})
        sealed = {
            "type": "reasoning",
            "id": f"rs_{self.number}",
            "summary": [],
            "encrypted_content": "sealed",
        }
        self.output = [sealed]
        if reply.text:
            phase = "commentary" if reply.calls else "final_answer"
            head = {"type": "message", "id": f"msg_{self.number}", "role": "assistant", "phase": phase}
            self.output.append(head | {"content": [{"type": "output_text", "text": reply.text}]})
        for index, (name, arguments) in enumerate(reply.calls):
            ids = {"id": f"fc_{self.number}_{index}", "call_id": f"call_{self.number}_{index}"}
            self.output.append({"type": "function_call", **ids, "name": name, "arguments": arguments})
        for index, item in enumerate(self.output):
            yield event(
                "response.output_item.added",
                output_index=index,
                item={key: item[key] for key in ("type", "id")},
            )
            for piece in halves(reply.text if item["type"] == "message" else ""):
                yield event("response.output_text.delta", output_index=index, delta=piece)
            for piece in halves(item.get("arguments", "")):
                yield event("response.function_call_arguments.delta", output_index=index, delta=piece)
            if not (reply.hang or reply.cut):
                yield event("response.output_item.done", output_index=index, item=item)

    def ending(self, stop, usage):
        reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(
            CHAT_STOPS.get(stop, stop)
        )
        status = "incomplete" if reason else "completed"
        response = {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": self.output,
        }
        yield event(
            f"response.{status}",
            response=response | {"usage": {"input_tokens": usage[0], "output_tokens": usage[1]}},
        )


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


BY_PATH = {"/v1/chat/completions": Chat, "/v1/messages": Anthropic, "/v1/responses": Responses}
