"""What the policy is told about a command line."""

import shlex
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast import Policy, ToolError
from outlast.base.errors import InvalidInput
from outlast.core.policy.gate import Facts, advice, judge
from outlast.core.policy.policy import Gate
from outlast.core.policy.rules import Subject
from outlast.core.policy.taint import Taint
from outlast.toolkit._shell import Sandbox, command_intent, shell
from outlast.toolkit._shell.parsing import parse
from support.workspaces import require

EXTERNAL, CONFINED = Sandbox.external(), Sandbox()


@pytest.fixture
def effect(ctx):
    def rule_on(command, sandbox=EXTERNAL, **rules):
        require(sandbox)
        intent = command_intent(ctx, command, sandbox)
        facts = Facts(tool="shell", subjects=intent.subjects, read_only=False, doubt=intent.doubt)
        return judge(Gate(Policy(**rules)), facts, Taint()).effect

    return rule_on


@pytest.mark.parametrize(
    ("command", "subjects"),
    [
        ('p"y"test   -k "a b" \\\n \'\'', ["exec:pytest -k 'a b' ''"]),
        ("a | b && (c; d) || { e & } # f", ["exec:a", "exec:b", "exec:c", "exec:d", "exec:e"]),
        ("if [ -f x ]; then a; else b; fi", ["exec:[ -f x ]", "exec:a", "exec:b"]),
        ("ls *.py '*.md'", ["exec:ls *.py '*.md'"]),
        ("a <in >out b 2>/dev/null 3>&1 >>/tmp/log", ["exec:a b", "read:in", "write:out"]),
        ("cd sub && a > out", ["exec:cd sub", "exec:a", "write:sub/out"]),
        ("cd sub; a > out", ["exec:cd sub", "exec:a", "write:out", "write:sub/out"]),
        ("(cd sub); a > out", ["exec:cd sub", "exec:a", "write:out"]),
        ("cat > out <<'END'\n $(b)\nEND\nc", ["exec:cat", "exec:c", "write:out"]),
        ('export A=1; echo "$A" $?', ["exec:export A=1", 'exec:echo "$A" $?']),
        ("# nothing", ["exec:# nothing"]),
    ],
)
def test_each_command_and_redirect_is_a_subject(ctx, command, subjects):
    intent = command_intent(ctx, command, EXTERNAL)
    assert ([str(subject) for subject in intent.subjects], intent.doubt) == (subjects, None)


@pytest.mark.parametrize(
    "command",
    [
        *(
            "rm x",
            "\\rm  x",
            "r''m x",
            "r\\\nm x",
            "/bin/rm x",
            "env A=1 rm x",
            "command rm",
            "ls | xargs -0 rm",
        ),
        *('sh -c "rm x"', "env bash -lc 'ls; rm x'", "FOO=1 rm x", "time rm x", "timeout 5 nice /bin/rm x"),
        *("find . -exec rm {} +", "eval rm x", "echo $(rm x)", "echo `rm x`", "f() { rm x; }", "uv run rm x"),
        *(
            "for f in a; do rm $f; done",
            "cat <<E\n$(rm x)\nE",
            "cat <<E && rm x\nE",
            "ls > $(rm x)",
            "rm x; )",
        ),
    ],
)
def test_a_deny_rule_holds_however_the_command_is_spelled(effect, command):
    for sandbox in (EXTERNAL, CONFINED):
        assert effect(command, sandbox, allow="exec:*", deny="exec:rm *") == "deny"


@pytest.mark.parametrize(
    "command",
    [
        *("$X y", "r? x", "{rm,x}", "git $X", "$'rm' x", ". ./x", "a > $X", "a > *.txt", "a > ~/x", "a <(b)"),
        *("cd - && a > x", "echo a | sh", "echo a | xargs env", "((x))", "[[ a ]]", "a 'b", "alias a=b"),
        *(
            "printf -v PATH .",
            "test -v x",
            "OPTIND=x",
            "command cd x",
            "set -k",
            "a \r",
            "a {fd}>x",
            "echo ${a:b}",
        ),
        *("(" * 3000 + "a" + ")" * 3000, "a && " * 200 + "a", "env " * 400),
    ],
    ids=lambda command: command[:20],
)
def test_with_no_sandbox_what_cannot_be_judged_asks_whatever_is_allowed(effect, command):
    assert effect(command, allow=["exec:*", "write:**"]) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        "$X y",
        "source x && a",
        "((x))",
        "a ${b:c}",
        "eval a",
        "sh -c a",
        "for PATH in .; do a; done",
        "[[ $x -eq 1 ]]",
    ],
)
def test_in_a_sandbox_only_the_widest_rule_allows_a_command_that_cannot_be_seen(effect, command):
    assert effect(command, CONFINED, allow="exec:*") == "allow"
    assert effect(command, CONFINED, allow=["exec:**", "exec:a *", "exec:$*", "exec:* *"]) == "ask"
    assert effect(f"{command}; rm x", CONFINED, allow="exec:*", deny="exec:rm *") == "deny"


@pytest.mark.parametrize(
    "shape",
    [
        *('for f in *.py $(a); do X "$f"; done', "a | while read -r f; do X ${f%.py}; done", "a {x,y} $(X)"),
        *(
            'a "$(a `X`)"',
            "a <(X) > $OUT",
            "until a; do X; done",
            "f() { X $1; }; f x",
            "case $v in x|y) a;; *) X;; esac",
        ),
        *("[[ -f x && $v == y* ]] && X", 'if [ -f "$f" ]; then X; fi', "a \"$(X <<'E'\nb\nE\n)\""),
    ],
)
def test_in_a_sandbox_narrow_rules_judge_the_commands_inside_a_line(effect, shape):
    allow = ["exec:a *", "exec:read *", "exec:*[ -f *"]
    assert effect(shape.replace("X", "a"), CONFINED, allow=allow) == "allow"
    assert effect(shape.replace("X", "b"), CONFINED, allow=allow) == "ask"
    assert effect(shape.replace("X", "b"), CONFINED, allow="exec:*", deny="exec:b *") == "deny"


def test_a_function_that_may_not_be_defined_does_not_stand_for_a_command(effect):
    for command in ("a && b() { a; }; b", "b() { a; } & b", "b; b() { a; }", "(b() { a; }); b"):
        assert effect(command, CONFINED, allow="exec:a") == "ask"


def test_a_read_only_line_is_a_read_only_in_a_sandbox(ctx, monkeypatch):
    require(CONFINED)
    assert command_intent(ctx, "$X > y", Sandbox(network=True), read_only=True).read_only
    assert not command_intent(ctx, "ls", EXTERNAL, read_only=True).read_only
    monkeypatch.setenv("PATH", str(ctx.workspace))
    assert not command_intent(ctx, "ls", CONFINED, read_only=True).read_only


def test_a_read_only_line_needs_no_rule_even_while_planning_but_rules_still_restrict_it(ctx):
    require(CONFINED)
    subjects = command_intent(ctx, "source x; rm y > z", CONFINED, read_only=True).subjects
    facts = Facts(tool="shell", subjects=subjects, read_only=True, confined=True)
    policies = [Policy(), Policy(ask="exec:rm *"), Policy(deny="exec:rm *")]
    effects = [judge(Gate(policy, planning=True), facts, Taint()).effect for policy in policies]
    assert effects == ["allow", "ask", "deny"]


def test_a_refusal_lists_a_few_of_the_nearest_rules_and_none_of_the_callers():
    own = Policy(allow=[*(f"exec:tool{n} *" for n in range(500)), "exec:git status", "write:src/**"])
    gate = Gate(own, limits=[Policy(allow="exec:theirs", deny="exec:private")])
    facts = Facts(tool="shell", subjects=(Subject(act="exec", target="git push"),), read_only=False)
    said = advice(gate, facts)
    assert said.startswith('The rules allow "exec:git status", "exec:tool0 *"')
    assert said.endswith('"exec:tool10 *" and 489 more, less what is denied.')


def test_an_allow_rule_covers_its_command_and_nothing_more(effect):
    expected = {
        "allow": ["pytest", "pytest -q tests/ 2>&1", "'pytest' -k 'a or b' >/dev/null"],
        "ask": [
            "pytest; rm x",
            "pytest $(ls)",
            "./pytest",
            "PATH=. pytest",
            "LD_PRELOAD=x pytest",
            "pytest >x",
        ],
        "deny": ["pytest > .env", "pytest < .env", "pytest > ../x", "pytest &> .git/config"],
    }
    for ruling, commands in expected.items():
        assert {effect(command, allow="exec:pytest *") for command in commands} == {ruling}


@pytest.mark.parametrize(
    "command", ["a" * 70_000, "a|" * 30_000, "a\0", " ", ";".join(f"a{n}" for n in range(600))], ids=len
)
def test_a_command_that_is_too_big_or_broken_is_refused(ctx, command):
    with pytest.raises(ToolError, match=r"over|NUL|empty"):
        command_intent(ctx, command, EXTERNAL)


def test_with_no_sandbox_every_command_has_a_doubt_that_says_what_to_install(ctx, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install bubblewrap" in command_intent(ctx, "ls", Sandbox()).doubt


def test_only_a_shell_that_reaches_out_sends_and_is_untrusted():
    tools = [shell(), shell(Sandbox(network=True)), shell(EXTERNAL)]
    assert [(tool.sends, tool.untrusted) for tool in tools] == [(False, False), (True, True), (True, True)]
    assert all(tool.private and tool.interruptible and not tool.safe_to_rerun for tool in tools)


@pytest.mark.parametrize("data", [{"netwrk": True}, {"read": ["data"]}, {"env": ["A=1"]}, {"env": "A"}])
def test_bad_settings_are_refused(data):
    with pytest.raises(InvalidInput, match=r"network|absolute|env"):
        Sandbox.parse(data, "The sandbox")


NAMES = st.sampled_from(["a", "b", "'a'", "\\b", 'a""', "V=1 a", "cd d", "! a"])
ARGUMENTS = st.sampled_from(
    [
        *(
            " x",
            " 'y z'",
            ' "q\\"\\z"',
            "\\ w",
            " \\\n v",
            "\\\nu",
            " ''",
            " #c",
            "#",
            " =",
            " é",
            " 2",
            " {",
            " }",
        ),
        *(
            " >f",
            ">>g",
            " 2>&1",
            " &>h",
            " >|i",
            " >&j",
            " <<<k",
            " <>l",
            " <<'E'\nb\nE\n",
            " <<-E\n\tb\n\tE\n",
        ),
    ]
)
COMMANDS = st.builds(lambda name, rest: name + "".join(rest), NAMES, st.lists(ARGUMENTS, max_size=3))
BLOCKS = [
    *("for v in 1 2; do {}; done; {}", "for v in $({})\ndo {}\ndone", "while {}; do {}; break; done >n"),
    *("case 1 in 2) {};; *) {};; esac", "f() {{ {}; }}; f && {}", "[[ -n 1 && 2 ]] && {} || {}"),
    *('echo "$({})" && {}', "V=$({}) {}", "echo `{}`; {}", "echo <({}) >$({})"),
]
JOINS = ["{};{}", "{} && {}", "{} || {}", "{} | {}", "{}\n{}", "{} & {}", "({}) >m; {}", "{{ {}; }} && {}"]
LINES = st.recursive(
    COMMANDS,
    lambda inner: st.builds(str.format, st.sampled_from([*JOINS, "if {}; then {}; fi"]), inner, inner),
    max_leaves=4,
)
NOISE = st.lists(st.tuples(st.integers(0, 60), st.sampled_from(" \t\n\r\\'\"#;&|(){}<>$!-=\xa0")), max_size=2)
# PATH is empty, so this stands in for every program. A line break would split its write in two.
STUB = """
command_not_found_handle() {
  local IFS=$'\\1'; local call="$*"; printf '%s\\0' "${call//$'\\n'/$'\\2'}" >&9; [[ $1 = a ]]
}
exec 9>>"$LOG"
"""


def noisy(text, noise):
    for at, character in noise:
        text = text[:at] + character + text[at:]
    return text


def bash(folder, text):
    (folder / "in/d").mkdir(parents=True)
    subprocess.run(
        [shutil.which("bash"), "-c", f"{STUB}eval {shlex.quote(text)}; wait"],
        cwd=folder / "in",
        env={"PATH": str(folder / "none"), "LOG": str(folder / "log"), "HOME": str(folder / "in")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
        timeout=60,
    )
    ran = {
        tuple(call.split("\1"))
        for call in (folder / "log").read_bytes().decode().replace("\2", "\n").split("\0")[:-1]
    }
    written = {str(path.relative_to(folder / "in")) for path in (folder / "in").rglob("*") if path.is_file()}
    return ran, written


@settings(max_examples=400)
@given(LINES, NOISE)
def test_bash_runs_and_writes_nothing_that_a_line_without_doubt_does_not_list(tmp_path_factory, text, noise):
    line = parse(text := noisy(text, noise))
    assert all(program.target for program in line.programs)
    if (
        line.doubts
        or line.computed
        or not all(word.literal for program in line.programs for word in program.words)
    ):
        return
    ran, written = bash(tmp_path_factory.mktemp("line"), text)
    assert ran <= {tuple(word.value for word in program.words) for program in line.programs}
    assert written <= {path for act, path in line.files if act == "write"}


@settings(max_examples=300)
@given(st.builds(str.format, st.sampled_from(BLOCKS), LINES, COMMANDS), NOISE)
def test_bash_runs_no_command_in_a_loop_or_substitution_that_is_not_listed(tmp_path_factory, text, noise):
    # Noise could make a `while` endless.
    line = parse(text := text if text.startswith("while") else noisy(text, noise))
    if not line.doubts:
        ran, _ = bash(tmp_path_factory.mktemp("line"), text)
        names = {program.words[0].value for program in line.programs if program.words}
        assert {call[0] for call in ran} <= names


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), max_size=4))
def test_a_target_reads_back_as_the_same_words(arguments):
    program = parse(shlex.join(["a", *arguments])).programs[0]
    assert shlex.split(program.target) == ["a", *arguments]
