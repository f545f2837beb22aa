"""Who counts as an approver."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlast import Approval, InvalidInput, Policy
from outlast.core.policy.approvers import Approver, is_weaker, still_needed, why_not_eligible
from outlast.core.policy.gate import Facts, judge
from outlast.core.policy.policy import Gate
from outlast.core.policy.rules import Subject
from outlast.core.policy.taint import Taint

FINANCE = Approval("finance", 2, exclude="Ana")
REFUND = Facts(tool="refund", subjects=(Subject(act="tool", target="refund"),), read_only=False)


@pytest.mark.parametrize("by", [None, "", " ", "\u200b", "ana", " ANA ", "A\u200bna", "\uff21na"])
def test_a_nameless_or_excluded_person_has_no_say_however_the_name_is_spelt(by):
    assert why_not_eligible([FINANCE], by, ["finance"])
    assert why_not_eligible([], by, []) is None


def test_requirements_are_weaker_with_fewer_people_another_role_or_one_exclusion_less():
    for change in ({"count": 1}, {"role": None}, {"role": "sales"}, {"exclude": ()}):
        assert is_weaker([FINANCE.replace(**change)], [FINANCE])
    assert is_weaker([], [Approval()])
    assert not is_weaker([Approval("FINANCE", 3), Approval(exclude="ana")], [FINANCE, Approval(count=2)])
    assert not is_weaker([FINANCE], [])


@given(st.lists(st.tuples(st.sampled_from(["ana", "bo", "BO", "cy", "di"]), st.booleans())))
def test_people_with_the_role_are_counted_once_each(people):
    approvers = [Approver(by=by, roles=("Finance",) * has_role) for by, has_role in people]
    counted = {by.lower() for by, has_role in people if has_role} - {"ana"}

    assert [need.count for need in still_needed([FINANCE], approvers)] == [2 - len(counted)] * (
        len(counted) < 2
    )


def test_every_requirement_holds_whatever_is_allowed_or_remembered():
    legal, anyone = Approval("legal"), Approval(count=3)
    policy = Policy(allow=["tool:*"], remembered=["tool:refund"], approvers={"tool:ref*": FINANCE})
    gate = Gate(policy, limits=[Policy(approvers={"tool:refund": legal, "tool:other": anyone})])

    ruling = judge(gate, replace(REFUND, ask_if=anyone), Taint())

    assert (ruling.effect, ruling.firm, ruling.required) == ("ask", True, (FINANCE, legal, anyone))
    assert judge(Gate(policy.replace(unattended=True)), REFUND, Taint()).effect == "deny"
    assert Policy.model_validate_json(policy.model_dump_json()) == policy


@pytest.mark.parametrize(
    ("approvers", "said"),
    [
        ({"refund": {}}, "act:pattern"),
        ({"tool:refund": {"count": 0}}, "count"),
        ({"tool:refund": {"roles": ["finance"]}}, 'unknown key "roles"'),
    ],
)
def test_bad_approvers_are_refused_with_the_cause(approvers, said):
    with pytest.raises(InvalidInput, match=said):
        Policy.parse({"approvers": approvers}, "The policy")
