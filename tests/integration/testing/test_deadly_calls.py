"""A call that kills its worker is stopped, and the calls that die beside it are not."""

import os
import signal
import time
from pathlib import Path

from outlast import Agent, Policy, ToolContext, tool
from outlast.testing import ScriptedModel, call


def tries(ctx, name, more=""):
    with (path := Path(ctx.context, name)).open("a") as file:
        file.write(more)
    return len(path.read_text())


@tool(read_only=True)
def parse(ctx: ToolContext) -> None:
    """Kills its process, the first two times once the other call is at work too."""
    mine = tries(ctx, "parse", "x")
    while mine < 3 and tries(ctx, "browse") < mine:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


@tool(read_only=True)
def browse(ctx: ToolContext) -> str:
    """Is at work at the first two deaths, and would be at a third that came beside it."""
    time.sleep(60 if tries(ctx, "browse", "x") < 3 else 1)
    return "Browsed."


def echo(prompt):
    return prompt.messages[2].text


model = ScriptedModel(call(parse), call(parse), echo)
killer = Agent("killer", model=model, tools=[parse], policy=Policy(unattended=True))
bystander = Agent("bystander", model=ScriptedModel(call(browse), echo), tools=[browse])


async def test_three_deaths_stop_a_call_and_its_bystander_finishes(outlast_env, tmp_path):
    async with outlast_env.serve(killer, bystander, crash=[]) as runs:
        started = [await runs.start(agent, "Go.", context=str(tmp_path)) for agent in (killer, bystander)]
        blamed, spared = [await runs.trial(run) for run in started]

    assert blamed.result.text.startswith("Its worker died 3 times while running it")
    assert spared.result.text == "Browsed."
    assert ((tmp_path / "parse").read_text(), (tmp_path / "browse").read_text()) == ("xxx", "xxx")
