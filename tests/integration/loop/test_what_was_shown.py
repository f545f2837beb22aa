"""An approval covers what was shown, and a denial lasts until the next message."""

import copy

import pytest

from outlast import Agent, Approval, Policy, tool
from outlast.testing import ScriptedModel, call
from outlast.toolkit import ask_user, files
from support import eventually, next_request

READ = call("read_file", path="a.txt")
WRITE = call("write_file", path="a.txt", content="one\nTWO\n")
EDIT = call("edit_file", path="a.txt", old_text="two", new_text="TWO")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "work").mkdir()
    (file := tmp_path / "work" / "a.txt").write_text("one\ntwo\n")
    return file


@pytest.fixture
def start(serve, file):
    async def begin(*replies, more=(), **options):
        model = ScriptedModel(*replies, "Done.")
        begin.runs = await serve(
            Agent("a", model=model, tools=[files(), *more], workspace=file.parent, **options)
        )
        return await begin.runs.start("a", "Go.")

    return begin


async def results(run):
    await run.result()
    return [(each.status, each.result) for each in await run.tool_calls()]


@pytest.mark.parametrize("change", [WRITE, EDIT])
async def test_a_write_whose_file_changed_since_its_diff_does_not_go_through(start, file, change):
    run = await start(change)
    request = await next_request(run)

    file.write_text("one\ntwo\nmine\n")
    await request.approve()

    [(status, said)] = await results(run)
    assert (status, "changed since its diff" in said, file.read_text()) == ("error", True, "one\ntwo\nmine\n")


async def test_a_file_that_changed_since_it_was_read_is_replaced_only_after_another_read(start, file):
    @tool(read_only=True)
    def meanwhile() -> None:
        file.write_text(file.read_text() + "mine\n")

    again = call("write_file", path="a.txt", content="again\n")
    steps = READ, call(meanwhile), EDIT, [READ, again], again, WRITE
    run = await start(*steps, more=[meanwhile], policy=Policy(allow=["write:**"]))

    done = await results(run)
    assert [status for status, _ in done] == ["ok", "ok", "ok", "ok", "error", "ok", "ok"]
    assert ("since you last saw it" in done[4][1], "mine" in done[3][1]) == (True, True)


async def test_a_turns_own_edits_of_one_file_all_go_through(start, file):
    run = await start(READ, [EDIT, call("edit_file", path="a.txt", old_text="one", new_text="ONE")])
    await next_request(run)

    for request in await start.runs.inbox():
        await request.approve()

    assert ([status for status, _ in await results(run)], file.read_text()) == (["ok"] * 3, "ONE\nTWO\n")


async def test_a_write_does_not_erase_an_edit_of_its_own_turn_that_its_diff_never_showed(start, file):
    run = await start(READ, [call("edit_file", path="a.txt", old_text="one", new_text="zero\none"), WRITE])
    await next_request(run)

    for request in await start.runs.inbox():
        await request.approve()

    assert [status for status, _ in await results(run)] == ["ok", "ok", "error"]
    assert file.read_text() == "zero\none\ntwo\n"


async def test_an_edited_path_shows_that_files_diff_first(start, file):
    (other := file.with_name("b.txt")).write_text("precious\n")
    run = await start(WRITE, policy=Policy(allow=["write:b.txt"]))
    request = await next_request(run)

    ack = await request.approve(arguments={**request.arguments, "path": "b.txt"})
    again = await next_request(run)
    assert (ack.open_request, "-precious" in again.preview, other.read_text()) == (
        again.id,
        True,
        "precious\n",
    )
    await again.approve()

    await run.result()
    assert (other.read_text(), file.read_text()) == ("one\nTWO\n", "one\ntwo\n")


async def test_a_request_that_a_deploy_brings_on_has_its_diff(start, serve, file, patient_deciders):
    run = await start(WRITE)
    request = await next_request(run)
    policy = Policy(approvers={"write:a.txt": Approval("legal")})
    model = ScriptedModel(WRITE, "Done.")
    runs = await serve(Agent("a", model=model, tools=[files()], workspace=file.parent, policy=policy))

    await request.approve()

    [again] = await eventually(runs.inbox)
    assert ("-two" in again.preview, again.needs) == (True, (Approval("legal"),))


async def test_an_edit_holds_on_a_worker_that_has_not_seen_its_request(serve):
    paid, stale = [], []

    async def pay(cents: int) -> None:
        paid.append(cents)

    def look(prompt):
        stale.append(copy.deepcopy(folds.kept["r" + runs.task_queue][0]))
        return call("pay", cents=1026)

    runs = await serve(Agent("a", model=ScriptedModel(look, "Done."), tools=[pay]))
    folds = runs.store.journal._folds
    run = await runs.start("a", "Go.", id="r" + runs.task_queue)
    request = await next_request(run)
    folds.keep(stale[0])

    assert (await request.approve(arguments={"cents": 5})).accepted
    assert ((await run.result()).ok, paid) == (True, [5])


async def test_the_approver_is_told_when_a_deploy_has_made_the_call_invalid(serve, patient_deciders):
    def before(amount: int) -> None: ...

    def after(cents: int) -> None: ...

    def agent(function):
        model = ScriptedModel(call("pay", amount=5), lambda prompt: prompt.messages[-1].text)
        return Agent("a", model=model, tools=[tool(function, name="pay")])

    run = await (await serve(agent(before))).start("a", "Go.")
    request = await next_request(run)
    await serve(agent(after))

    ack = await request.approve()

    assert (ack.accepted, "can no longer run" in ack.reason, "cents" in ack.reason) == (False, True, True)
    assert "cents" in (await run.result()).text
    assert [(each.decision, each.status) for each in await run.tool_calls()] == [("withdrawn", "invalid")]


async def test_a_denial_lapses_with_the_next_message(start, file):
    run = await start(WRITE, WRITE, "I may not.", WRITE)
    await (await next_request(run)).deny("Need a receipt.")
    await run.result()

    run = await start.runs.send("a", "Here is the receipt.", id=run.id)
    await (await next_request(run)).approve()

    assert [status for status, _ in await results(run)] == ["denied", "denied", "ok"]


async def test_a_denial_lapses_with_an_answer(start, file):
    run = await start(WRITE, call("ask_user", question="Which receipt?"), WRITE, more=[ask_user()])
    await (await next_request(run)).deny("need a receipt")
    await (await next_request(run)).answer("Number 7.")
    await (await next_request(run)).approve()

    assert [status for status, _ in await results(run)] == ["denied", "ok", "ok"]


async def test_an_edit_keeps_the_order_of_keys(start):
    @tool
    def drop(limit: int, sort: dict[str, int]) -> str:
        return " ".join(sort)

    run = await start(call("drop", limit=9, sort={"date": 1, "amount": 1}), more=[drop])
    request = await next_request(run)
    await request.approve(arguments={**request.arguments, "limit": 1})

    assert (await results(run))[0][1].endswith("date amount")
