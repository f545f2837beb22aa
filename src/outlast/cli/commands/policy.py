"""Commands about policy. They run no tool and need no server."""

from typing import Annotated

from typer import Argument, Option

from outlast.cli import actions

from ..exits import Work
from .options import AgentName, Allow, Ask, Deny, Json, RulesFile, Unattended, Workspace, agent_options


def explain(
    subject: Annotated[
        str, Argument(metavar="ACT:TARGET", help="read:PATH, write:PATH, exec:LINE, net:URL or tool:NAME.")
    ],
    *,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="With tool:NAME, the call's arguments.")
    ] = None,
    context: Annotated[
        str | None, Option(metavar="JSON", help="The run's context, for an agent whose tools depend on it.")
    ] = None,
    agent: AgentName = None,
    workspace: Workspace = None,
    allow: Allow = None,
    ask: Ask = None,
    deny: Deny = None,
    rules: RulesFile = None,
    unattended: Unattended = False,
    tainted: Annotated[
        bool, Option("--tainted", help="As if the run had read private and untrusted data.")
    ] = False,
    json: Json = False,
) -> Work:
    """Say whether a call would be allowed, asked about or denied, and why."""
    options = agent_options(agent, workspace, rules, allow=allow, ask=ask, deny=deny, unattended=unattended)
    return actions.explain.explain_call(
        subject, arguments, options, tainted=tainted, json=json, context=context
    )
