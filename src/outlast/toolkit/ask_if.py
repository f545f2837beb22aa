"""Whether a tool's `ask_if` may say who must approve. If that one raises, nobody can stand in for them."""

import inspect
from functools import partial

from outlast.core.policy.approvers import Approval


def may_name_approvers(ask_if: object) -> bool:
    """Whether `Approval` is in its return type or its code, or in the functions and tables that it uses."""
    used = [ask_if]
    for each in used:
        found: list[object] = []
        if each is Approval or isinstance(each, Approval):
            return True
        if inspect.isfunction(each) or inspect.ismethod(each):
            names = inspect.getclosurevars(each)
            if "Approval" in f"{each.__annotations__.get('return')} {each.__code__.co_names}":
                return True
            found = [*names.globals.values(), *names.nonlocals.values()]
        elif isinstance(each, partial):
            found = [each.func, *each.args, *each.keywords.values()]
        elif isinstance(each, dict):
            found += [value for value in each.values() if isinstance(value, Approval)][:1]
        used += [new for new in found if all(new is not old for old in used)]
    return False
