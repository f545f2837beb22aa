"""Calling a tool as a worker does, without one."""

from outlast import Image, ToolContext
from outlast.toolkit.results import render, split_media

GIF = Image(data=b"GIF89a")
ANA = ToolContext(run_id="run-1", idempotency_key="key-1", context={"user": "ana"}, deps="pool")


async def asks(tool, ctx=ANA, /, **arguments):
    """Whether a person must approve, whatever the policy allows."""
    return (await tool.inspect(ctx, tool.signature.validate(arguments))).doubt is not None


async def use(tool, ctx=ANA, /, **arguments):
    values = tool.signature.validate(arguments)
    await tool.inspect(ctx, values)
    return await tool.run(ctx, values)


def shown(result):
    """The text that the model reads, and the contents of the files beside it."""
    value, media = split_media(result)
    return render(value), [each.data for each in media]


def is_cautious(tool):
    return tool.must_not_repeat and tool.private and tool.sends and not (tool.read_only or tool.ask_if)
