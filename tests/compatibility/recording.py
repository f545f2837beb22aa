"""Watching a release at work, for what neither its store nor its histories keep."""

import re
from collections import defaultdict

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from compatibility.saved import describe_message
from outlast.models import resolve
from support import wires


class Recorder(Interceptor):
    """`prompts` has each turn's messages by run and `seq`, and `steps` each activity that gave a result.

    A history leaves out the input of a local activity, so the steps cannot be read from there.
    """

    def __init__(self, store):
        self.store, self.prompts, self.steps = store, defaultdict(dict), []

    def intercept_activity(self, next):
        return _RecordedActivity(next, self.steps)

    def model(self, name):
        return _RecordedModel(resolve(name), self)


class _RecordedActivity(ActivityInboundInterceptor):
    def __init__(self, next, steps):
        super().__init__(next)
        self.steps = steps

    async def execute_activity(self, input):
        result, info = await super().execute_activity(input), activity.info()
        names = ("activity_type", "workflow_id", "workflow_run_id", "is_local", "attempt")
        where = {name: getattr(info, name) for name in names}
        self.steps.append({"info": where, "input": input.args[0], "result": result})
        return result


class _RecordedModel:
    def __init__(self, model, recorder):
        self.model, self.recorder = model, recorder

    def __getattr__(self, name):
        return getattr(self.model, name)

    def prices(self, input_tokens):
        return self.model.prices(input_tokens)

    async def complete(self, prompt, stream):
        run_id = activity.info().workflow_id
        *_, asked = await self.recorder.store.entries(run_id, kinds=["model_call"])
        if asked.purpose == "turn":
            self.recorder.prompts[run_id][asked.seq] = list(map(describe_message, prompt.messages))
        return await self.model.complete(prompt, stream)


class _ReasoningChat(wires.Chat):
    def content(self, reply, usage):
        yield self._delta({"role": "assistant", "reasoning_content": "Let me think."})
        yield from super().content(reply, usage)


class _ThinkingAnthropic(wires.Anthropic):
    def content(self, reply, usage):
        start, *rest = super().content(reply, usage)
        yield start
        yield wires.event("content_block_start", index=0, content_block={"type": "thinking", "thinking": ""})
        for key, text in (("thinking", "Let me think."), ("signature", f"signed-{self.number}")):
            yield wires.event("content_block_delta", index=0, delta={"type": f"{key}_delta", key: text})
        yield wires.event("content_block_stop", index=0)
        for each in rest:
            yield re.sub(r'(?<="index": )\d+', lambda index: str(int(index[0]) + 1), each)


# The mock's Responses wire reasons already. With these, a reply on every wire has an echo to store.
REASONING_WIRES = {"/v1/chat/completions": _ReasoningChat, "/v1/messages": _ThinkingAnthropic}
