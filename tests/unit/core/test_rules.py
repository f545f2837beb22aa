import random
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast.core.policy.guarded import SECRET_NAMES, is_secret
from outlast.core.policy.policy import Gate, Policy
from outlast.core.policy.rule_sets import RuleSet
from outlast.core.policy.rules import Rule, Subject

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
NAMES = ["a", "b", "A", "a.py", ".hid", ".env", ".git", "é", "a b", "a\nb", "[id]", "!a", "-a", "{a,b}"]
paths = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map("/".join)
globs = st.lists(st.sampled_from(["a", "b", "*", "**", "*.py", ".env", ".git"]), min_size=1, max_size=3)
acts = st.sampled_from(["read", "write"])
rules = st.builds(lambda act, parts: f"{act}:{'/'.join(parts)}", acts, globs)
lists = st.lists(rules, max_size=3)
policies = st.builds(Policy, allow=lists, ask=lists, deny=lists, remembered=lists)
subjects = st.builds(Subject, act=acts, target=paths, barred=st.none(), guarded=st.none())
rule = Rule.model_validate


def effect(text, **policy):
    act, _, target = text.partition(":")
    return Gate(Policy(**policy)).judge_subject(Subject(act=act, target=target)).effect


def strictness(gate, subject):
    return ("allow", "ask", "deny").index(gate.judge_subject(subject).effect)


@seeded
@given(rules)
def test_a_rule_reads_back_from_its_text(text):
    assert rule(str(rule(text))) == rule(text)


@seeded
@given(st.text("ab*[?", min_size=1, max_size=6), st.text("ab[?\n", max_size=6))
def test_a_star_is_the_only_wildcard_outside_paths(pattern, target):
    expected = re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), target, re.DOTALL)
    assert rule(f"tool:{pattern}").matches(Subject(act="tool", target=target)) == bool(expected)


@seeded
@given(paths, paths)
def test_denying_a_path_denies_all_below_it_in_any_case(path, below):
    for target in (path, path.upper(), f"{path}/{below}"):
        assert effect(f"read:{target}", allow="read:**", deny=f"read:{path}") == "deny"


@seeded
@given(paths)
def test_a_literal_allow_covers_its_path_and_no_longer_one(path):
    assert effect(f"write:{path}", allow=f"write:{path}") == "allow"
    for more in ("x", "\n", "/x"):
        assert effect(f"write:{path}{more}", allow=f"write:{path}") != "allow"


@seeded
@given(rules, subjects)
def test_a_restricting_rule_matches_all_that_it_would_allow(text, subject):
    assert rule(text).matches(subject, widely=True) >= rule(text).matches(subject)


@seeded
@given(policies, policies, subjects)
def test_a_callers_policy_only_narrows(policy, limit, subject):
    assert strictness(Gate(policy, [limit]), subject) >= strictness(Gate(policy), subject)


@seeded
@given(policies, lists, subjects)
def test_nothing_remembered_in_a_run_beats_a_deny(policy, remembered, subject):
    denied = strictness(Gate(policy), subject) == 2
    assert (strictness(Gate(policy, remembered=[*map(rule, remembered)]), subject) == 2) == denied


@seeded
@given(policies, subjects)
def test_no_policy_opens_what_is_barred(policy, subject):
    assert strictness(Gate(policy), subject.model_copy(update={"barred": "it is outside"})) == 2


def test_a_set_of_rules_finds_the_rule_that_trying_each_finds():
    pick = random.Random(15)
    letters = [
        "a",
        "B",
        "src",
        "tests",
        ".py",
        "is",
        "k",
        "é",
        "e\u0301",
        "\u0130",
        "\u017f",
        "\u212a",
        "[a]",
        "]",
    ]
    marks = [*letters, "*", "*", "?", "[", "[!a]", "[]a]", "\\[", "\\]", "**", "{a,b}"]

    def path(parts):
        return "/".join("".join(pick.choices(parts, k=pick.randint(1, 2))) for _ in range(pick.randint(1, 3)))

    def near(pattern):
        text = re.sub(r"\*+|\?|\[!a]", lambda _: pick.choice(["", "k", "B/src"]), pattern)
        changed = (text.upper(), text.replace("i", "\u0130").replace("s", "\u017f"), text.replace("/", "//"))
        return pick.choice(
            [text, *changed, f"{text}/a", re.sub(r"[\\\[\]]", "", text), text.replace("\\", "")]
        )

    found = 0
    for _ in range(12):
        made = [rule("tool:t")]
        for _ in range(20):
            with suppress(ValueError):
                made.append(rule(f"{pick.choice(['read'] * 4 + ['write'])}:{path(marks)}"))
        pick.shuffle(made)
        for widely in (False, True):
            fast = RuleSet(made, widely=widely)
            for each in made * 4:
                subject = Subject(act="read", target=near(each.pattern), aliases=(path(letters),))
                tool = Subject(act="tool", target=pick.choice("tuuu"))
                plain = (one for one in made if one.matches(subject, widely=widely) or one.matches(tool))
                expected = next(plain, None)
                assert fast.find(subject, tool) is expected
                found += bool(expected and expected.act == "read")
    assert found > 500


def test_a_path_is_tried_against_few_of_many_rules(monkeypatch):
    kinds = ("src/part{}/file.py", "private{}/**", "**/*.ext{}", "**/cache{}/**", "src/*/draft{}-*.md")
    gate, tried = Gate(Policy(deny=[f"read:{kind.format(n)}" for kind in kinds for n in range(100)])), []
    monkeypatch.setattr(Rule, "matches", lambda self, *_, **__: tried.append(self.pattern))
    gate.judge_subject(Subject(act="read", target="src/part12/file12.ext7"))
    assert tried == ["**/*.ext7"]


@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_only_a_rule_that_spells_out_a_secret_opens_it(case):
    for pattern in SECRET_NAMES:
        name = case(pattern.replace("*", "x").replace("[-_]", "-"))
        assert is_secret(f"a/{name}/b")
        assert effect(f"read:a/{name}", allow=["read:**", "read:a/*", f"read:a/{name}*"]) == "deny"
        assert effect(f"read:a/{name}", allow=f"read:**/{name}") == "allow"


@pytest.mark.parametrize(
    ("subject", "policy", "expected"),
    [
        ("read:a", {}, "allow"),
        ("write:a", {}, "ask"),
        ("write:a", {"allow": "write:a", "ask": "write:a"}, "ask"),
        ("write:a", {"remembered": "write:a", "ask": "write:a"}, "allow"),
        ("write:a/b", {"allow": "write:*"}, "ask"),
        ("write:sub/.GIT/config", {"allow": "write:**"}, "deny"),
        ("read:app/[id]/a", {"deny": "read:app/[id]/**"}, "deny"),
        ("read:e\u0301", {"deny": "read:é"}, "deny"),
        ("exec:pytest", {"allow": "exec:pytest *"}, "allow"),
        ("exec:pytest2", {"allow": "exec:pytest *"}, "ask"),
        ("net:docs.python.org:443", {"allow": "net:*.Python.org"}, "allow"),
        ("net:python.org.example:443", {"allow": "net:*python.org"}, "ask"),
    ],
)
def test_rules_decide_in_their_order(subject, policy, expected):
    assert effect(subject, **policy) == expected


@pytest.mark.parametrize(
    "text", ["src/**", "wrte:a", "read:", "read:/etc", "read:../a", r"read:a\b", "net:http://a"]
)
def test_a_rule_that_could_never_match_is_refused(text):
    with pytest.raises(ValueError, match="rule"):
        rule(text)


def test_a_deny_rule_cannot_be_listed_as_an_allow():
    with pytest.raises(ValueError, match="effect deny"):
        Policy(allow=[{"act": "write", "pattern": "**", "effect": "deny"}])


def test_templates_are_not_secrets():
    templates = [".env.example", "a/.ENV.Sample", ".env.local.template", "example.env", ".envrc.example"]
    secrets = [".env", ".env.local", ".env.example.bak", ".env.example/id_rsa", ".env/.env.example", "a.env"]
    assert [path for path in templates + secrets if is_secret(path)] == secrets
