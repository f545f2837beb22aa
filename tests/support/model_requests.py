"""A request to a `ModelServer`, read the same way for every wire."""

import base64
import json
import re
from functools import cached_property


class Request:
    def __init__(self, path, headers, raw):
        self.path = path
        self.headers = headers
        self.raw = raw
        self.anthropic = path.endswith("/messages")
        self.tokens = len(raw) // 4

    def __repr__(self):
        return f"<Request {self.path} {self.raw[-200:]!r}>"

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @cached_property
    def messages(self):
        """Responses items are put as Chat Completions would put them."""
        return _as_messages(self.body["input"]) if self.path.endswith("/responses") else self.body["messages"]

    @property
    def instructions(self):
        """The system prompt of a Chat Completions request, less the date that ends it."""
        return self.messages[0]["content"].partition("\n\nToday's date is")[0]

    @property
    def task(self):
        return next(_text(message["content"]) for message in self.messages if message["role"] == "user")

    @property
    def images(self):
        """The bytes of every image, in order."""
        found = re.findall(rb'(?:"data:image/\w+;base64,|"image/\w+","data":")([^"]+)', self.raw)
        return [base64.b64decode(data) for data in found]

    @property
    def turn(self):
        """How many assistant messages the prompt holds."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def tool_results(self):
        """The text of every tool result, in order."""
        return [_text(result) for message in self.messages for _, result in _results(message)]

    @property
    def last_text(self):
        """The text of the last message, tool results included."""
        return _text(self.messages[-1].get("content"))

    @property
    def tools_forbidden(self):
        return self.body.get("tool_choice") in ("none", {"type": "none"})

    @property
    def tool_names(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def visible_tools(self):
        """The tools that the model can see: those declared at the start, and those loaded on the way."""
        declared = [tool for tool in self.body.get("tools", []) if not tool.get("defer_loading")]
        items = self.body.get("input")
        added = [tool for item in items for tool in item.get("tools", ())] if isinstance(items, list) else []
        return [tool.get("function", tool)["name"] for tool in declared + added] + self._references()

    def _references(self):
        return [name.decode() for name in re.findall(rb'"tool_reference","tool_name":"([^"]+)', self.raw)]

    def fault(self):
        """Why the vendor would refuse this request, or None."""
        try:
            if missing := set(self._references()) - set(self.tool_names):
                return f"Tool reference {min(missing)} not found in available tools"
            return self._unpaired() if self.messages else "messages must not be empty"
        except (ValueError, KeyError, TypeError) as error:
            return f"malformed request: {error!r}"

    def _unpaired(self):
        waiting = []
        for message in self.messages:
            for call_id, _ in _results(message):
                if call_id not in waiting:
                    return f"tool result {call_id} answers no call in the message before it"
                waiting.remove(call_id)
            if message["role"] == "tool":
                continue
            if waiting:
                break
            waiting = [each["id"] for each in message.get("tool_calls") or _blocks(message, "tool_use")]
        return f"tool calls {waiting} are not followed by their results" if waiting else None


def _as_messages(items):
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages = []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item["type"]:
            case "reasoning":
                if not (item.get("encrypted_content") and following.get("id")):
                    raise ValueError(f"{item['id']} lacks its content or its following item")
            case "function_call":
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"], "function": item})
            case "function_call_output":
                messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
            case "additional_tools":
                pass
            case _:
                messages.append(dict(item))
    return messages


def _blocks(message, kind):
    content = message.get("content")
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def _results(message):
    if message["role"] == "tool":
        return [(message["tool_call_id"], message["content"])]
    return [(block["tool_use_id"], block.get("content")) for block in _blocks(message, "tool_result")]


def _text(content):
    if isinstance(content, list):
        return "\n".join(_text(block.get("text", block.get("content"))) for block in content)
    return content or ""
