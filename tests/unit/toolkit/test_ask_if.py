"""Telling an `ask_if` that names approvers from one that only says yes or no."""

from functools import partial

import outlast
from outlast import Approval
from outlast.toolkit.ask_if import may_name_approvers

FINANCE = Approval("finance")
BY_REGION = {"eu": FINANCE}


def looked_up(ctx) -> "Approval | bool":
    return ctx.deps.rule()


def large(cents):
    return cents > 100 or large(cents * 2)


def test_an_approval_is_found_in_the_code_the_return_type_and_what_the_function_uses():
    named = [
        lambda ctx: Approval("finance", exclude=[ctx.context["customer"]]),
        lambda ctx: outlast.Approval("finance"),
        lambda ctx: FINANCE,
        lambda ctx: BY_REGION[ctx.context["region"]],
        lambda ctx: looked_up(ctx),  # noqa: PLW0108
        partial(lambda need, ctx: need, FINANCE),
    ]
    plain = [lambda ctx, cents: large(cents), bool]

    assert [may_name_approvers(each) for each in named + plain] == [True] * 6 + [False] * 2
