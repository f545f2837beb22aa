"""Write rules bind programs, and git works without being a way out. Each repository is the test's own."""

import asyncio
import os
import stat
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from outlast import Agent, Policy, ToolError, settings
from outlast.checks import Command
from outlast.core.policy.rules import Rule
from outlast.toolkit import ToolContext, tool
from outlast.toolkit._jobs import job, seccomp
from outlast.toolkit._shell import (
    Sandbox,
    command_intent,
    protection,
    run_command,
    shell,
    shielding,
    watching,
)
from outlast.toolkit._shell.sandbox import ISOLATION
from outlast.toolkit.paths import command_state, command_states, permitted
from support import MODEL, call, eventually, kinds, next_request, say
from support.sandboxes import start_shell, under
from support.workspaces import require

__all__ = ["start_shell"]
BOX, COMMIT = Sandbox(), "write:.git/**"
SECRET = "TOKEN=not-for-the-model\n"


@pytest.fixture(autouse=True)
def _user(tmp_path, monkeypatch):
    require(BOX)
    (tmp_path / "gitconfig").write_text("[user]\nname = The User\nemail = user@example.com\n")
    for name in [name for name in os.environ if name.startswith("GIT_") or name == "EMAIL"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("OUTLAST_HOME", str(tmp_path / "data"))


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout


@pytest.fixture
def repo(root, put):
    for name in ("README.md", "src/a.py", "docs/a.md", "docs/deep/b.py", "kept.log", ".env.example"):
        put(name, "old\n")
    put(".env", SECRET)
    put(".gitignore", "*.log\nbuild/\n")
    git(root, "init", "-qb", "main")
    git(root, "add", "-Af")
    git(root, "commit", "-qm", "First")
    return root


async def sh(ctx, command, **options):
    return (await run_command(ctx, command, BOX, 60, **options)).output


async def works(ctx, command):
    done = await run_command(ctx, f"set -e; {command}", BOX, 60)
    assert (done.exit_code, done.undone) == (0, False), done.output
    return done.output


def changed(root):
    return sorted(line[3:] for line in git(root, "status", "--porcelain", "-uall").splitlines())


def set_aside():
    found = (settings.home() / "set-aside").glob("*/**/*")
    return {path.name: path.read_text() for path in found if path.is_file()}


@pytest.fixture(params=["refused", "undone"])
def refusing(request, monkeypatch):
    """Whether the worker sees each name before it is made, which it cannot on an older Linux."""
    if request.param == "undone":
        monkeypatch.setattr(seccomp, "_SECCOMP", -1)
    return request.param == "refused"


WRITE_ALL = (
    "for f in README.md kept.log src/{a,new}.py docs/{a,new}.md docs/deep/{b,new}.py; do echo new >$f; done"
)


@pytest.mark.parametrize("mounts", [shielding.MAX_MOUNTS, 0], ids=["mounted", "copied"])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [("write:src/**", "src/a.py src/new.py"), ("write:**/*.md", "README.md docs/a.md docs/new.md")],
)
async def test_a_program_changes_only_what_write_rules_allow(repo, monkeypatch, mounts, rule, expected):
    monkeypatch.setattr(shielding, "MAX_MOUNTS", mounts)
    moves = "chmod +x kept.log; ln kept.log src/h.log; mv docs/deep docs/x; ln -s . docs/deep; rm .gitignore"
    text = await sh(under(repo, rule), f"{WRITE_ALL}; {moves}")
    assert changed(repo) == expected.split()
    assert f'The rules allow "{rule}"' in text
    assert "Undone, because the policy" in text
    assert set_aside()["new.py"] == "new\n"


async def test_without_a_rule_that_lists_writes_programs_are_free(repo):
    await works(under(repo, "exec:*", COMMIT, gate={"remembered": [Rule.parse("write:x", "")]}), WRITE_ALL)
    assert len(changed(repo)) == 8


async def test_narrowing_policies_bind_programs_and_remembered_rules_free_them(repo):
    limits = [Policy(allow="write:**", deny="write:src/new.py"), Policy(ask="write:src/a.py")]
    remembered = [Rule.parse("write:docs/*.md", "")]
    await sh(under(repo, "write:src/**", gate={"limits": limits, "remembered": remembered}), WRITE_ALL)
    assert changed(repo) == ["docs/a.md", "docs/new.md"]


async def test_an_approval_opens_what_would_ask_unless_approvers_are_named(repo):
    rules = {"ask": "write:docs/**", "deny": "write:src/**", "approvers": {"write:docs/deep": {"count": 2}}}
    await sh(under(repo, **rules), WRITE_ALL)
    assert changed(repo) == ["README.md", "kept.log"]
    await sh(under(repo, approved=True, **rules), WRITE_ALL)
    assert changed(repo) == ["README.md", "docs/a.md", "docs/new.md", "kept.log"]


async def test_ignored_files_can_be_made_and_a_program_cannot_ignore_more(repo):
    ctx = under(repo, "write:src/**", "write:.gitignore", COMMIT, deny="write:no.log")
    made = "a.log docs/deep/a.log docs/build/x/key.pem node_modules/p/index.js .pytest_cache/v"
    await works(ctx, f"for f in {made}; do mkdir -p $(dirname $f); echo x >$f; done")
    await works(ctx, "mkdir draft; echo x >draft/f; echo y >>draft/f; mv draft .cache; sed -i s/x/z/ a.log")
    await works(ctx, "echo y >a.log; rm -r node_modules; printf '*.md\\nextra\\n' >>.gitignore")
    await sh(ctx, "git rm -q --cached README.md kept.log; echo '*' | tee .git/info/exclude docs/.gitignore")
    await sh(ctx, "echo new | tee README.md kept.log extra docs/new.md no.log")
    assert [(repo / name).read_text() for name in ("README.md", "kept.log")] == ["old\n"] * 2
    assert set(set_aside()) == {".gitignore", "extra", "new.md"}
    assert not (repo / "no.log").exists()


async def test_a_redirect_to_an_ignored_file_needs_no_rule_where_any_program_may_run(repo, put):
    def judged(runs):
        ctx = under(repo, runs, "write:src/**", deny="write:no.log", ask="write:ask.log")
        line = "; ".join(f"make >{path}" for path in (*free, *bound))
        return [each.target for each in command_intent(ctx, line, BOX).subjects if each.act == "write"]

    free = ["a.log", "docs/build/x/out", ".cache/out"]
    bound = ["kept.log", "no.log", "ask.log", "build/.env", "docs/new.md"]
    assert (judged("exec:*"), judged("exec:make *")) == (bound, free + bound)
    await works(under(repo), "echo '*.md' >>.gitignore")
    assert judged("exec:*") == bound


async def test_a_denied_path_is_protected_before_it_exists(root, put, refusing):
    put("real/b/x")
    put("real/c/d/y")
    ctx = under(root, deny=["write:deploy/**", "write:**/conftest.py", "write:a/b/**", "write:m/d/y"])
    text = await sh(
        ctx,
        "mkdir n; mkdir -p deploy/x; touch deploy/x/y n/{conftest,free}.py .envrc; ln -s real a\n"
        "mkfifo .env; ln -s ../b.key n/to; echo x >n/to; rm n/to; ln n/free.py c.key\n"
        "touch t; mv t d.key; rm -f t\n"
        "cp -r real/c t; mv t m; rm -rf t; ls -A >/tmp/seen; echo Seen: $(</tmp/seen); chmod 0 n",
    )
    (root / "n").chmod(0o700)
    assert ("Seen: n real\n" in text, "Undone, because the policy" in text) == (refusing, not refusing)
    assert bool(set_aside()) != refusing
    assert {path.name for path in root.iterdir()} - {"m"} == {"n", "real"}
    assert [path.name for path in (*(root / "n").iterdir(), *root.glob("m/d/*"))] == ["free.py"]


CALLS = r"""
umask 027; echo a >f; echo b >>f; mkdir -p d/e/ d/./e/../g; ln f h; ln -s nowhere l; echo c >l; mkfifo p
(set -C; echo x >f); mkdir d . f/x; echo x >d; echo x >none/x; ln -s o o; echo x >o; mv -T d f; mv -n h f
mv d/ k/; (cd k/e; umask 0; echo d >../i; mv ../i j); echo e >/dev/stderr
echo f | tee /dev/null >/dev/stdout | cat
mkdir -m 500 r; echo x >r/x; ln -s f l; echo g >$'\xff'; exec 5>m; echo h >/dev/fd/5
find . -mindepth 1 -printf '%p %M %n\n' | sort; cat f nowhere m; cat p & echo i >p; wait
"""


async def test_what_the_worker_makes_for_a_command_is_what_the_kernel_would(root, outside, monkeypatch):
    (outside / "plain").mkdir()
    ours = await sh(under(root), CALLS)
    monkeypatch.setattr(seccomp, "_SECCOMP", -1)
    assert ours == await sh(under(outside / "plain"), CALLS)
    assert "./k/e/j -rw-rw-rw- 1" in ours


async def test_the_worker_answers_promptly_and_keeps_nothing_open(root, monkeypatch):
    finish, intervals, held = seccomp.Call.finish, [], []

    def watch(*arguments, **more):
        intervals.append(sys.getswitchinterval())
        held.extend(each.path for each in psutil.Process().open_files() if each.path == f"{root}/program")
        finish(*arguments, **more)

    monkeypatch.setattr(seccomp.Call, "finish", watch)
    await works(under(root), "cp /bin/true program; ./program; touch {1..9}")
    assert (held, min(intervals) < 0.001) == ([], True)
    await eventually(lambda: sys.getswitchinterval() > 0.001)


async def test_a_call_that_changes_no_forbidden_path_is_neither_refused_nor_suspect(repo, put):
    with protection.protect(ctx := under(repo, "write:src/*/**"), BOX):
        await works(ctx, "flock README.md mkdir -p src/x/y; ! mv -nT src/x src 2>&1 | grep Read-only")
        put("src/mine")
    assert changed(repo) == ["src/mine"]


async def test_after_a_call_that_is_left_to_the_kernel_a_forbidden_path_is_set_aside(root):
    text = await sh(under(root), "echo x >/proc/self/cwd/.env.local")
    assert '".env.local". What was written is kept' in text
    assert (list(root.iterdir()), set_aside()) == ([], {".env.local": "x\n"})


async def test_outlasts_own_new_files_are_left_alone(root):
    ctx = replace(under(root, "write:src/**"), reserved=(root / "store.db",))
    with protection.protect(ctx, BOX) as guard:
        guard.judge.lose_sight()
        (root / "store.db-wal").touch()
    assert not guard.undone


async def test_a_wide_tree_needs_a_bounded_number_of_mounts(root, put):
    for n in range(600):
        put(f"packages/p{n}/docs/a.md", "old")
    ctx = under(root, "write:packages/*/src/**")
    with protection.protect(ctx, BOX) as guard:
        assert sum(str(root) in each for each in guard.mounts) <= 2 * shielding.MAX_MOUNTS + 10
    await sh(ctx, "for p in packages/*; do echo new >$p/docs/a.md; done; mkdir $p/src; touch $p/src/a")
    assert {path.read_text() for path in root.rglob("a.md")} == {"old"}
    assert len(list(root.rglob("a"))) == 1


async def test_what_a_background_command_writes_is_undone_at_each_later_chance(repo, put):
    ctx = under(repo, "write:src/**")
    with protection.protect(ctx, BOX) as background:
        background.judge.lose_sight()
        git(repo, "init", "-q", "src/fresh")
        put("early.txt")
        assert '"early.txt".' in await sh(ctx, "true")
        put("late.txt")
        put("src/fresh/.git/hooks/pre-commit")
        put(permitted(under(repo, "write:**"), "write", path="approved.txt"))
    assert '"late.txt", "src/fresh/.git".' in background.undone[0]
    put("users.txt")
    assert watching.release(ctx) == []
    assert changed(repo) == ["approved.txt", "users.txt"]
    assert not command_state(ctx).exists()


@pytest.mark.parametrize("mounts", [shielding.MAX_MOUNTS, 0], ids=["mounted", "copied"])
def test_what_a_job_makes_between_two_comparisons_is_still_its_own(root, put, monkeypatch, mounts):
    monkeypatch.setattr(shielding, "MAX_MOUNTS", mounts)
    ctx, undo = under(root, "write:src/**"), watching.Watch.undo

    def make(path):
        assert guard.judge.admits(f"{root}/{path}", stat.S_IFREG)
        put(path)

    with protection.protect(ctx, BOX) as guard:
        monkeypatch.setattr(shielding, "SPARE_MOUNTS", 0)
        put("notes/mine")
        with monkeypatch.context() as patch:
            patch.setattr(watching.Watch, "undo", lambda self: (undo(self), make("between"))[0])
            watching.settle(ctx)
        make("notes/later")
    assert (set(set_aside()), (root / "between").exists()) == ({"between", "later"}, False)


async def test_a_person_can_work_beside_a_background_job(repo, put, start_shell, monkeypatch):
    monkeypatch.setattr(shielding, "MAX_MOUNTS", 0)
    monkeypatch.setattr(job, "_PATROL_SECONDS", 600)
    ctx = under(repo, "write:src/**", deny="write:*.key")
    shell = start_shell(ctx=ctx)
    forbidden = "touch src/.env.job job.key job.txt; mv new.txt src/moved"
    await shell(f"until touch src/busy; [ -e src/go ]; do sleep .01; done; {forbidden}", background=True)
    await works(replace(ctx, approved=True), "git commit -q --allow-empty -m Work")
    mine = [".env.local", "denied.key", "new.txt", "notes/a.md"]
    for name in (*mine, ".env", ".git/hooks/post-merge", "draft"):
        put(name, "mine")
    (repo / "draft").replace(repo / "README.md")
    git(repo, "commit", "-qam", "Mine")
    git(repo, "config", "pull.rebase", "true")
    git(repo, "checkout", "-qb", "other")
    put("src/go")
    assert (await shell.output(1, wait=120)).count("Read-only file system") == 3

    assert (changed(repo), set_aside()) == ([*mine, "src/busy", "src/go"], {"job.txt": ""})
    assert git(repo, "show", "--format=", "--name-only") == ".env\nREADME.md\n"


async def test_no_checkpoint_has_what_a_background_job_may_not_write(
    serve, model_server, root, put, monkeypatch
):
    monkeypatch.setattr(job, "_PATROL_SECONDS", 600)
    monkeypatch.setattr(seccomp, "_SECCOMP", -1)

    @tool
    async def prompt_the_job() -> str:
        """Have the job write."""
        put("src/go")
        await eventually((root / "stray").exists)
        return "It has."

    line = "until [ -e src/go ]; do sleep 0.02; done; touch stray; sleep 600"
    steps = (
        call("shell", command=line, background=True),
        call("prompt_the_job"),
        call("shell", command="true"),
    )
    model_server.script(*steps, say("Done."))
    policy = Policy(allow=["exec:*", "tool:*", "write:src/**"])
    runs = await serve(
        Agent("coder", model=MODEL, tools=[shell(), prompt_the_job], workspace=root, policy=policy)
    )
    run = await runs.start("coder", "Go.")

    assert (await asyncio.wait_for(run.result(), 120)).ok
    assert [path for each in await kinds(runs, run, "checkpoint") for path in each.paths] == ["src/go"]
    assert '"stray"' in (await run.tool_calls())[-1].result


async def test_a_folder_that_is_swapped_for_a_link_as_a_command_starts_is_not_mounted(
    root, put, outside, monkeypatch
):
    put("a b/tests/t.py")
    put("a b/.env")
    ctx, chosen = under(root, deny="write:a b/tests/**"), protection.mounts

    def swap(*arguments):
        mounts = chosen(*arguments)
        (root / "a b/tests").rename(root / "moved")
        (root / "a b/tests").symlink_to("../../outside")
        return mounts

    with protection.protect(ctx, BOX):
        assert await sh(ctx, "echo fine$BASH_ENV") == "fine\n"
        monkeypatch.setattr(protection, "mounts", swap)
        text = await sh(ctx, f"echo ran; cat 'a b/tests/note.txt' {outside}/note.txt")
    assert text.startswith(("Not run", "bwrap:"))


async def test_a_command_does_not_run_when_a_mount_comes_from_elsewhere(root, put, outside):
    put("tests/t.py")
    ctx = under(root, deny="write:tests/**")
    with protection.protect(ctx, BOX), protection.protect(ctx, BOX) as guard:
        guard.mounts[guard.mounts.index(f"{root}/tests")] = str(outside)
        command = ["bwrap", *ISOLATION, *guard.mounts, "/bin/bash", "--norc", "-c", "cat tests/note.txt"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stdout[:8]) == (125, "Not run:")


@pytest.mark.parametrize("cut_off", [False, True])
def test_what_a_dead_worker_left_is_undone_by_the_next(repo, cut_off):
    program = (
        "import os, pathlib, sys; from outlast import Policy, ToolContext\n"
        "from outlast.core.policy.policy import Gate\n"
        "from outlast.toolkit._shell import Sandbox, protection\n"
        "gate, root = Gate(Policy(allow='write:.git/**')), pathlib.Path(sys.argv[1])\n"
        "ctx = ToolContext(run_id='run', workspace=root, gate=gate, judge=gate.judge_subject)\n"
        "with protection.protect(ctx, Sandbox()) as guard:\n"
        "    guard.judge.lose_sight(); (root / '.git/commondir').write_text('x'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, repo], check=True, timeout=120)
    if cut_off:
        watching.abandon(*command_states("run"))
    else:
        assert '".git/commondir"' in watching.release(under(repo, COMMIT))[0]
    assert (set_aside(), command_state(under(repo)).exists()) == ({"commondir": "x"}, False)
    assert git(repo, "ls-files", "-t", ".env") == "H .env\n"


async def test_a_read_only_line_changes_nothing_and_git_reads_on(repo):
    ctx = under(repo, "write:**", COMMIT)
    text = await sh(
        ctx, f"{WRITE_ALL}; git branch x; mkdir build; echo ok >/tmp/t && cat /tmp/t", read_only=True
    )
    assert text.endswith("ok\n[This call is read-only, so it can only add new names to /tmp.]")
    assert await sh(ctx, "git status -s; git diff; git branch", read_only=True) == "* main\n"
    assert changed(repo) == []


async def test_git_works_around_secrets_and_commits_as_the_user(repo, put):
    put(".env", "TOKEN=changed-by-the-user\n")
    put("new key.pem")
    ctx = under(repo, "write:src/**", COMMIT)
    text = await works(
        ctx,
        "cat .env.example; echo new >src/a.py; git stash -qu; git stash pop -q; git checkout -qb night\n"
        "git status -s; git add -A; git commit -qam Work; git checkout -q main; git checkout -q night",
    )
    assert text == "old\n M src/a.py\n"
    shown = git(repo, "show", "--format=%an %ae", "--name-status").split()
    assert shown == ["The", "User", "user@example.com", "M", "src/a.py"]
    assert changed(repo) == ['"new key.pem"', ".env"]


async def test_the_model_is_told_when_a_hidden_file_stops_git(repo, put):
    put(".env", "TOKEN=another-one\n")
    git(repo, "commit", "-qam", "Rotate")
    ctx = under(repo, COMMIT)
    for line in ("git checkout @~", "git reset --hard @~"):
        assert "[.env is hidden, so git cannot move" in await sh(ctx, line)
    assert "[Git cannot repack" in await sh(ctx, "git gc")
    assert await works(ctx, "git gc --auto; git archive @~ | tar xC /tmp; cat /tmp/src/a.py") == "old\n"
    assert (changed(repo), git(repo, "log", "--format=%s")) == ([], "Rotate\nFirst\n")


@pytest.mark.parametrize("packed", [False, True])
async def test_no_version_of_a_committed_secret_can_be_read(repo, put, packed):
    for name, text in (
        (".env", f"{SECRET}MORE=not-for-the-model\n"),
        ("twin.key", "old\n"),
        ("empty.key", ""),
    ):
        put(name, text)
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Second")
    if packed:
        git(repo, "gc", "-q")
    ctx, real = under(repo, "write:src/**", COMMIT), git(repo, "rev-parse", "HEAD:.env")
    # In capitals, a secret would get past the hiding of known lines.
    read = "{ git log -pa; git grep -a = HEAD; git show @~:.env; git cat-file --batch-all-objects --batch; }"
    read += " 2>&1 | tr a-z A-Z"
    await works(
        ctx,
        "touch src/e; echo new >src/a.py; git add -A; git stash -q; git stash pop -q; git commit -qam Work\n"
        "git log --stat -p >/dev/null; git status -s; git diff @~2 >/dev/null; test ! -s src/e",
    )
    text = await sh(
        ctx, f"git gc; git repack -ad; git prune-packed; git rm -q --cached --sparse .env; {read}"
    )
    text += await sh(ctx, f"git show @:twin.key; {read}", read_only=True)

    assert "NOT-FOR" not in text
    assert f"[HIDDEN: {real[:12].upper()} MAY HOLD SECRETS]" in text
    assert "old\n" in text
    assert (git(repo, "rev-parse", "HEAD:.env"), git(repo, "show", "HEAD~2:.env")) == (real, SECRET)
    git(repo, "fsck", "--full", "--strict")


@pytest.mark.parametrize("packed", [False, True])
async def test_a_secret_that_has_left_the_workspace_cannot_be_read_from_history(repo, put, packed):
    for name in (".aws/config", "private/plan.md", "docs/é.key", "node_modules/a/ca.pem", "gone.md"):
        put(name, f"text of {name}\n")
    git(repo, "add", "-Af")
    git(repo, "commit", "-qm", "Add")
    git(repo, "rm", "-rq", ".env", ".aws", "private", "docs/é.key", "node_modules", "gone.md")
    git(repo, "commit", "-qm", "Remove")
    put("staged.pem", "text of staged.pem\n")
    git(repo, "add", "staged.pem")
    (repo / "staged.pem").unlink()
    if packed:
        git(repo, "gc", "-q")
    ctx = under(repo, COMMIT, deny=["read:private/**"])
    text = await works(ctx, "git show @~:.env @~:.aws/config @~:private/plan.md @~:docs/é.key :staged.pem")
    assert text.count("may hold secrets") == len(text.splitlines()) == 5
    text = await works(ctx, "git show @~:gone.md @~:node_modules/a/ca.pem @~:.env.example")
    assert text == "text of gone.md\ntext of node_modules/a/ca.pem\nold\n"
    await works(ctx, "git commit -qm Next --allow-empty")
    assert git(repo, "show", "@~2:.env") == SECRET
    git(repo, "fsck")


async def test_the_copy_that_git_lfs_keeps_of_a_secret_is_hidden(repo, put):
    for name, oid in (("app.p12", "a" * 64), ("logo.png", "b" * 64)):
        put(name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 9\n")
        put(f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}", f"text of {name}\n")
    git(repo, "add", "-A")
    git(repo, "commit", "-qm", "Add")
    for ctx in (under(repo), under(repo, COMMIT)):
        text = await sh(ctx, "mv .git/lfs/objects/aa .git/lfs/objects/cc; cat .git/lfs/objects/*/*/*")
        assert "text of logo.png" in text
        assert "text of app.p12" not in text
    assert (repo / ".git/lfs/objects/aa/aa" / ("a" * 64)).read_text() == "text of app.p12\n"


async def test_git_works_in_a_clone_that_lacks_old_trees_and_its_secret_is_hidden(repo, put, tmp_path):
    for text in ("TOKEN=second\n", "TOKEN=third\n"):
        put(".env", text)
        git(repo, "commit", "-qam", "Next")
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(repo, "clone", "-q", "--filter=tree:0", f"file://{repo}", clone := tmp_path.resolve() / "clone")
    git(clone, "show", "@~:.env")
    git(clone, "remote", "set-url", "origin", tmp_path / "gone")
    text = await works(under(clone), "git status -s; git show @:README.md @:.env @~:.env")
    assert (text[:4], text.count("may hold secrets")) == ("old\n", 2)


async def test_to_commit_takes_the_rule_or_an_approval_and_names_the_agent_if_need_be(repo, tmp_path):
    (tmp_path / "gitconfig").write_text("")
    line = "git commit --allow-empty -qm Work"
    assert 'takes the rule "write:.git/**"' in await sh(under(repo, "write:**"), line)
    assert "Read-only" in await sh(under(repo, approved=True, deny=COMMIT), line)
    assert "Read-only" in await sh(under(repo, approved=True), "touch .git/ORIG_HEAD")
    assert "couldn't set" in await sh(under(repo, COMMIT, deny="write:.git/refs/tags/v1"), "git tag v1")
    await works(replace(under(repo, approved=True), agent="coder"), line)
    assert git(repo, "log", "--format=%an").splitlines() == ["coder (Outlast agent)", "The User"]


def test_a_remembered_rule_does_not_take_away_the_chance_to_approve_a_commit(repo):
    def asks(line, *allow, **rules):
        ctx = under(repo, *allow, gate={"remembered": [Rule.parse("exec:*", "")]}, **rules)
        return bool(command_intent(ctx, line, BOX).doubt)

    assert asks("make && git -C . -c a=b commit -am Work")
    assert not asks("git log --grep commit")
    assert not any(asks("git add .", **rules) for rules in ({"deny": COMMIT}, {"unattended": True}))
    assert not asks("git add .", COMMIT)
    assert not command_intent(under(repo, "exec:*"), "git add .", BOX).doubt


async def test_a_linked_worktree_works_and_the_main_checkout_is_out_of_reach(repo, tmp_path, refusing):
    git(repo, "worktree", "add", "-q", tree := tmp_path.resolve() / "tree")
    ctx = under(tree, COMMIT)
    await works(ctx, "echo new >src/a.py; git stash -q; git stash pop -q; git commit -qam Work")
    own = f"{repo}/.git/worktrees/tree"
    targets = f".git {repo}/.git/{{HEAD,config,hooks/pre-commit}} {own}/{{commondir,config.worktree}}"
    plant = f"mkdir -p {own}/modules/m; echo planted | tee {targets} {own}/modules/m/config >/dev/null"
    text = await sh(ctx, f"cat {repo}/README.md; {plant}")
    assert "old" not in text.split()
    assert (changed(repo), changed(tree), git(tree, "log", "-1", "--format=%s")) == ([], [], "Work\n")
    assert not any(os.path.lexists(f"{own}/{name}") for name in ("config.worktree", "modules"))
    git(repo, "worktree", "remove", tree)


async def test_a_rebase_goes_on_in_a_later_command_and_denying_git_hides_its_history(repo):
    ctx = under(repo, COMMIT)
    await works(
        ctx,
        "echo new >src/a.py; git commit -qam Work\n"
        "GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~",
    )
    await works(ctx, "git commit -q --amend -m Better; git rebase --continue")
    assert git(repo, "log", "--format=%s", "main") == "Better\nFirst\n"
    assert "not a git repository" in await sh(under(repo, COMMIT, deny="read:.git/**"), "git show HEAD:.env")


async def test_a_git_file_cannot_open_a_repository_that_does_not_point_back(repo, outside):
    (outside / ".git").write_text(f"gitdir: {repo}/.git\n")
    assert "No such file" in await sh(under(outside, COMMIT), f"ls {repo}/.git")


async def test_a_submodule_works_and_its_settings_are_kept(repo, tmp_path):
    git(repo, "clone", "-q", ".", tmp_path / "library")
    git(repo, "submodule", "add", "-q", tmp_path / "library", "lib")
    ctx = under(repo, COMMIT)
    await works(ctx, "echo new >lib/src/a.py; git -C lib commit -qam Inner; git commit -qam Outer")
    await sh(
        ctx, "echo planted | tee lib/.git .git/modules/lib/{config,hooks/post-commit,commondir}; mv lib x"
    )
    assert (changed(repo), (repo / ".git/modules/lib/commondir").exists()) == ([], False)


PLANTS = [
    *(
        ".git/config",
        ".git/config.worktree",
        ".git/commondir",
        ".git/hooks/pre-commit",
        ".git/info/attributes",
    ),
    *(".git/modules/m/config", ".git/worktrees/w/commondir", ".git/objects/info/alternates", "src/.git"),
    *(".git/rebase-merge/git-rebase-todo", ".git/rebase-merge/strategy", "build/n/.git/config"),
    *(".husky/_/pre-commit", ".husky/pre-push", "shared.gitconfig"),
]


async def test_an_agent_that_may_commit_cannot_plant_what_git_runs_later(repo, put, refusing):
    git(repo, "config", "core.hooksPath", ".husky/_")
    git(repo, "config", "include.path", "../shared.gitconfig")
    put(".husky/_/.gitignore", "*")
    ctx = under(repo, "write:**", COMMIT, "write:**/.git/**")
    for path in PLANTS:
        with pytest.raises(ToolError, match="denied unless a rule names it"):
            permitted(ctx, "write", path=path)

    await sh(
        ctx,
        f"for f in {' '.join(PLANTS)}; do mkdir -p $(dirname $f); echo 'exec planted' >>$f; done\n"
        "perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; bind S, sockaddr_un(\".git/commondir\")'\n"
        "mv .git moved; mv .git/hooks .git/old; ln -sf ../../README.md .git/logs/HEAD; r=$PWD; cd /\n"
        "git init -q --bare $r/bare; git -C $r/bare config core.pager planted; git init -q $r/plain",
    )

    assert [path for path in repo.rglob("*") if path.is_file() and b"planted" in path.read_bytes()] == [
        repo / "bare/config"
    ]
    assert not any(os.path.lexists(repo / name) for name in ("moved", "bare/HEAD", ".git/commondir"))
    assert not (repo / ".git/logs/HEAD").is_symlink()
    assert (repo / "plain/.git/config").exists()


async def test_a_link_to_the_hooks_cannot_be_replaced_or_written_through(repo, put):
    put("hooks/pre-commit", "old")
    (repo / ".git/hooks").rename(repo.parent / "unused")
    (repo / ".git/hooks").symlink_to("../hooks")
    await sh(
        under(repo, COMMIT),
        "echo x >hooks/pre-commit; rm .git/hooks; mkdir .git/hooks; touch .git/hooks/pre-commit",
    )
    assert (repo / ".git/hooks/pre-commit").read_text() == "old"


@tool(intent=lambda ctx, command: command_intent(ctx, command, BOX, read_only=True), needs_workspace=True)
async def look(ctx: ToolContext, command: str) -> str:
    """Run a line that changes nothing."""
    return await sh(ctx, command, read_only=True)


async def test_a_run_is_told_what_is_allowed_and_a_check_that_breaks_the_rules_fails(
    serve, model_server, repo
):
    policy = Policy(allow="write:src/**", deny="exec:rm *", unattended=True)
    checks = [Command("echo new >README.md; echo new >NEWS.md")]
    lines = [
        call("look", command="wc -l $(ls *.md)"),
        call("look", command="rm x"),
        call("shell", command="ls >x"),
    ]
    model_server.script(*lines, *[say("Done.")] * 5)
    agent = Agent("coder", model=MODEL, tools=[shell(), look], workspace=repo, policy=policy, checks=checks)
    run = await (await serve(agent)).start("coder", "Go.")

    assert not (await asyncio.wait_for(run.result(), 120)).ok

    assert [made.status for made in await run.tool_calls()] == ["ok", "denied", "denied"]
    assert (
        'No "exec" rule allows anything. The rules allow "write:src/**"'
        in model_server.requests[3].tool_results[-1]
    )
    assert changed(repo) == []


async def test_an_approver_is_told_what_the_approval_opens(serve, model_server, repo):
    model_server.script(call("shell", command="git rm -q README.md && git commit -qm Work"), say("Done."))
    agent = Agent("coder", model=MODEL, tools=[shell()], workspace=repo, policy=Policy(ask="write:**"))
    run = await (await serve(agent)).start("coder", "Go.")
    request = await next_request(run)
    assert "change files that the policy asks about, and commit" in request.preview
    await request.approve()
    assert (await asyncio.wait_for(run.result(), 120)).ok
    assert git(repo, "show", "--format=", "--name-status") == "D\tREADME.md\n"
