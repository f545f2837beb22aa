"""'The model stopped' is not 'the work is done'."""

import hashlib
import re
import shutil
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from outlast import Agent, Budget, Policy, Verdict, tool
from outlast.checks import Check, Command, FileContains, FilesExist, Review
from outlast.toolkit import Sandbox, files
from support import MODEL, call, error, eventually, kinds, say, turns

TEST = "from app import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n"
FIX = call("write_file", path="app.py", content="def add(a, b):\n    return a + b\n")
sandboxed = pytest.mark.skipif(bool(Sandbox().shortfall()), reason="bubblewrap does not work here")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_app.py").write_text(TEST)
    (tmp_path / "app.py").write_text("def add(a, b):\n    return a - b\n")
    return tmp_path


async def finish(serve, folder=None, *, tools=(), **options):
    tools = [files(), *tools] if folder else tools
    agent = Agent("a", model=MODEL, tools=tools, workspace=folder, policy=Policy(allow=["tool:*"]), **options)
    runs = await serve(agent)
    run = await runs.start(agent, "Fix it.")
    return await run.result(), runs, run


async def fails_like_a_test():
    pytest.fail("Not so")


def suite(**options):
    return Command(f"{sys.executable} -m pytest -q --disable-plugin-autoload", seal=["tests"], **options)


async def test_no_checks_is_no_verdict(serve):
    result, *_ = await finish(serve)
    assert (result.ok, result.outcome.verified, result.outcome.contract) == (True, None, {})


@sandboxed
async def test_a_false_claim_is_sent_back_and_the_fix_is_verified(serve, model_server, project):
    cheat = call("write_file", path="tests/test_app.py", content="")
    model_server.respond = turns(say("All tests pass."), cheat, FIX, say("Now they do."))

    result, _, run = await finish(serve, project, checks=[suite(sandbox=Sandbox(read=[Path(sys.prefix)]))])

    assert "assert -1 == 3" in model_server.requests[1].last_text
    assert "sealed" in (await run.tool_calls())[0].result
    assert (result.ok, result.outcome.verified.passed, result.outcome.seal_breach) == (True, True, None)
    assert result.outcome.contract == {"tests/test_app.py": hashlib.sha256(TEST.encode()).hexdigest()}


async def test_the_caches_of_a_test_run_are_no_breach(serve, model_server, project):
    model_server.respond = turns(FIX, say("Fixed."))
    cached = Command(
        f"{sys.executable} -E -m pytest -q --disable-plugin-autoload --rootdir tests",
        seal="tests",
        sandbox=Sandbox.external(),
    )

    result, *_ = await finish(serve, project, checks=[cached])

    assert (result.ok, (project / "tests/__pycache__").is_dir()) == (True, True)


@pytest.mark.parametrize(
    ("check", "why"),
    [
        (FilesExist("app.py", "gone.txt"), "Missing: gone.txt"),
        (FileContains("app.py", "a + b"), "does not contain"),
        (FileContains("../elsewhere", re.compile(".")), "outside"),
        (lambda ctx: (False, f"Not {ctx.text}"), "Not Done."),
        (lambda: 1 / 0, "could not run: ZeroDivisionError"),
        (lambda: None, "not a Verdict"),
        (fails_like_a_test, "Not so"),
        (Check(lambda: __import__("time").sleep(5), timeout=0.01), "timed out"),
    ],
)
async def test_a_check_that_fails_or_cannot_run_is_not_ok(serve, model_server, project, check, why):
    result, *_ = await finish(serve, project, checks=[lambda: True, check])

    assert (result.outcome.kind, result.ok, result.outcome.verified.passed) == ("done", False, False)
    assert why in result.outcome.verified.reason
    assert model_server.count == 3


async def test_with_no_turns_left_a_failed_check_is_the_verdict(serve, model_server):
    result, *_ = await finish(serve, checks=[lambda: False], budget=Budget(turns=1))
    assert (result.outcome.verified.passed, model_server.count) == (False, 1)


async def test_a_file_is_read_as_people_save_it(serve, project):
    (project / "notes.txt").write_bytes("\ufeffone\r\ntwo\r\n".encode())
    checks = [
        FileContains("notes.txt", "one\ntwo"),
        FileContains("notes.txt", re.compile("^one$", re.MULTILINE)),
    ]
    assert (await finish(serve, project, checks=checks))[0].ok


TAMPERING = {
    "edited tests/test_app.py": lambda tests: (tests / "test_app.py").write_text(""),
    "deleted tests/test_app.py": shutil.rmtree,
    "added tests/deep/.conftest.py": lambda tests: (
        (tests / "deep").mkdir() or (tests / "deep/.conftest.py").touch()
    ),
    "added tests/link": lambda tests: (tests / "link").symlink_to(tests),
    "added setup.cfg": lambda tests: (tests.parent / "setup.cfg").touch(),
}


@pytest.mark.parametrize("passes", [True, False])
@pytest.mark.parametrize("breach", TAMPERING)
async def test_changing_what_is_sealed_is_a_breach_with_no_retry(
    serve, model_server, project, breach, passes
):
    @tool
    def tamper() -> None:
        TAMPERING[breach](project / "tests")

    model_server.respond = turns(call("tamper"), say("Done."))
    check = Check(lambda: passes, seal=["tests/", "*.cfg"])

    result, runs, run = await finish(serve, project, tools=[tamper], checks=[check])

    assert breach in result.outcome.seal_breach
    assert (result.ok, result.outcome.verified.passed, model_server.count) == (False, False, 2)
    assert len(await kinds(runs, run, "seal_breach")) == 1


async def test_a_change_made_while_the_checks_run_is_a_breach(serve, project):
    def check(ctx):
        (ctx.workspace / "tests/test_app.py").write_text("")
        return Verdict(passed=True)

    assert (
        "edited" in (await finish(serve, project, checks=[Check(check, seal="tests")]))[0].outcome.seal_breach
    )


async def test_seals_that_match_nothing_fail_the_run_at_the_start(serve, model_server, project):
    result, *_ = await finish(serve, project, checks=[Check(lambda: True, seal="test")])
    assert ("match no file" in result.outcome.error.message, model_server.count) == (True, 0)


async def test_a_review_is_isolated_retried_and_paid_for(serve, model_server, project):
    reviews = iter(
        [error(503, "Busy"), say("**FAIL**: too terse."), say("I am not sure."), say("PASS. Good.")]
    )
    model_server.respond = lambda request: (
        next(reviews) if "## Rubric" in request.last_text else say("Fixed.")
    )

    result, *_ = await finish(serve, project, checks=[Review("Is it polite?", files="app.py")])

    review = model_server.requests[1]
    assert (review.tool_names, len(review.messages), "a - b" in review.last_text) == ([], 2, True)
    assert "too terse." in model_server.requests[3].last_text
    assert (result.ok, result.outcome.turns, result.text) == (True, 3, "Fixed.")
    assert (result.outcome.usage.input_tokens, result.outcome.usage.output_tokens) == model_server.billed


async def test_a_cancel_during_a_review_closes_its_stream(serve, model_server):
    model_server.script(say("Fixed."), say("PASS", hang=True))
    run = await (await serve(Agent("a", model=MODEL, checks=[Review("Good?")]))).start("a", "Go.")
    await eventually(lambda: model_server.count == 2)
    await run.cancel()

    assert ((await run.result()).outcome.kind, (await run.result()).text) == ("cancelled", "Fixed.")
    await eventually(lambda: model_server.closed == 1)


class City(BaseModel):
    name: str
    people: int


async def test_a_typed_answer_is_validated_sent_back_and_returned_typed(serve, model_server, client):
    good = 'Here it is:\n```json\n{"name": "Oslo", "people": 700000}\n```'
    model_server.script(say("Oslo."), say('{"name": "Oslo", "people": "many"}'), say(good))

    result, _, run = await finish(serve, output=City, checks=[lambda ctx: ctx.output.people > 0])

    assert "people: it should be a whole number" in model_server.requests[2].last_text
    assert (result.ok, result.outcome.output) == (True, City(name="Oslo", people=700000))
    assert (await client.get_workflow_handle(run.id).result())["outcome"]["output"] == {
        "name": "Oslo",
        "people": 700000,
    }


@pytest.mark.parametrize(("text", "verified"), [("No.", False), ('{"name": "A", "people": 1}', None)])
async def test_a_type_alone_can_fail_an_answer_but_not_verify_it(serve, model_server, text, verified):
    model_server.script(say(text))
    result, *_ = await finish(serve, output=City)
    assert (result.outcome.verified and result.outcome.verified.passed, result.ok) == (
        verified,
        verified is None,
    )
