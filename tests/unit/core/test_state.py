"""The fold of a run's entries into its state."""

from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast import Budget, Policy, Usage
from outlast.core.context.compaction import Cut
from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.log import folding
from outlast.core.log.state import NOTICE
from outlast.core.policy.taint import Taint
from outlast.core.protocol.lineage import Bounds
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.requests import Request
from outlast.core.spending.budget import Amount

START = datetime(2030, 1, 1, tzinfo=UTC)


class Log:
    """Writes entries as a run would, a second apart, and folds them as they come."""

    def __init__(self):
        first = e.Started(
            seq=1,
            at=START,
            segment=1,
            execution="x",
            task_queue="q",
            agent="a",
            model="m",
            task="Go.",
            budget=Budget(),
        )
        self.entries, self.state = [first], folding.begin("run", first)

    def add(self, entry):
        entry = entry.replace(seq=len(self.entries) + 1, at=START + timedelta(seconds=len(self.entries)))
        self.entries.append(entry)
        folding.apply(self.state, entry)

    def resume(self, **changes):
        self.add(self.entries[0].replace(segment=self.state.segment.started.segment + 1, **changes))

    def claim(self, tokens=0):
        step = {"step": f"step {len(self.entries)}", "purpose": "turn", "model": "m"}
        self.add(e.ModelCalled(**step, attempt=1, priced=True, prompt_tokens=tokens))
        return step

    def reply(self, text="", *, calls=0, tokens=10, cost=0.25):
        first = self.state.calls + 1
        made = tuple(
            Call(id=f"c{first + n}", name="f", arguments=f'{{"n":{first + n}}}') for n in range(calls)
        )
        usage = Usage(input_tokens=tokens, output_tokens=1)
        bill = {"usage": usage, "cost_usd": cost, "charged": Amount(tokens=usage.total)}
        self.add(e.Replied(**self.claim(), **bill, text=text, calls=made, first_call=first if made else None))

    def fail(self, kind="server", *, tokens=0, cut=False):
        error, usage = Error(kind=kind, message="No."), Usage(input_tokens=tokens)
        self.add(e.ModelFailed(**self.claim(tokens), error=error, cut=cut, usage=usage, cost_usd=0.5))

    def dispatch(self, call, *, repeatable=False, **taint):
        self.add(
            e.Dispatched(
                call=call, tool="f", step="s", attempt=1, repeatable=repeatable, taint=Taint(**taint)
            )
        )

    def result(self, call, status="ok"):
        self.add(e.Returned(call=call, tool="f", status=status, text=f"Result {call}."))

    def ask(self, call):
        about = {"request_id": f"r{call}", "run_id": "run", "kind": "approval", "reason": "It writes."}
        self.add(e.Requested(request=Request(**about, call=call, opened_at=START, expires_at=START)))

    def decide(self, call, decision, **changes):
        self.add(e.Decided(request_id=f"r{call}", call=call, decision=decision, **changes))

    def texts(self):
        return [message.text for message in self.state.transcript.view()]


@pytest.fixture
def log():
    return Log()


def test_results_stand_in_call_order_and_what_is_said_among_them_comes_after(log):
    log.reply("Both.", calls=2)
    log.result(2)
    log.add(e.Noticed(guard="repeat", text="Careful."))
    log.result(1)
    assert log.texts() == ["Go.", "Both.", "Result 1.", "Result 2.", f"{NOTICE} Careful."]


def test_steering_narrows_at_once_and_is_said_only_when_heard(log):
    log.add(e.Steered(text="Stop paying.", policy=Policy(deny=["tool:pay"]), message_id="m1"))
    assert (log.state.limits, log.texts()) == ([Policy(deny=["tool:pay"])], ["Go."])
    log.add(e.Heard())
    assert (log.texts(), log.state.steering, log.state.message_ids) == (["Go.", "Stop paying."], [], {"m1"})


def test_a_run_waits_until_its_last_request_is_decided_and_the_time_counts_once(log):
    log.reply(calls=2)
    log.ask(1)
    log.ask(2)
    log.decide(1, "approve")
    assert log.state.state == "waiting"
    log.decide(2, "deny", reason="Too much.")
    assert (log.state.state, log.state.waited_seconds) == ("working", 3)
    assert list(log.state.denials.values()) == ["Too much."]


def test_the_model_is_told_of_a_persons_edit(log):
    log.reply(calls=1)
    log.ask(1)
    log.decide(1, "approve", arguments={"n": 7})
    log.result(1)
    assert log.texts()[-1] == '[A person edited this call\'s arguments to: {"n":7}]\nResult 1.'


@pytest.mark.parametrize(("repeatable", "doubts"), [(False, 1), (True, 0)])
def test_an_interrupted_call_stays_in_doubt_unless_it_is_safe_to_repeat(log, repeatable, doubts):
    log.reply(calls=1)
    log.dispatch(1, repeatable=repeatable)
    assert (log.state.busy, len(log.state.bounds.doubts)) == (True, doubts)
    log.result(1, "interrupted")
    log.resume()
    assert (log.state.busy, len(log.state.bounds.doubts)) == (False, doubts)


def test_a_call_that_is_dispatched_again_counts_once(log):
    log.reply(calls=1)
    log.dispatch(1, repeatable=True)
    log.add(e.Sleeping(call=1, tool="f", until=START))
    assert log.state.state == "sleeping"
    log.dispatch(1, repeatable=True)
    assert (log.state.state, log.state.counts["tools_called"]) == ("working", 1)


def test_a_resume_has_a_fresh_budget_and_keeps_the_totals(log):
    log.reply("Done.")
    log.resume(task="More.")
    state = log.state
    assert (state.spend.charged.tokens, state.segment.turns, state.segment.answer) == (0, 0, None)
    assert (state.spend.usage.total, state.turns, log.texts()) == (11, 1, ["Go.", "Done.", "More."])


def test_a_fork_keeps_the_bounds_and_pays_only_for_itself(log):
    log.reply("Done.")
    log.add(e.Forked(source="source", source_seq=3, bounds=Bounds(taint=Taint(untrusted=True))))
    log.reply("Again.", cost=1)
    assert (log.state.spend.cost_usd, log.state.spend.own_usd, log.state.taint.untrusted) == (
        1.25,
        1,
        True,
    )


def test_a_sub_agent_that_stops_twice_is_counted_once(log):
    log.reply(calls=1, tokens=0, cost=0)
    for tokens in (100, 150):
        totals = {"usage": Usage(input_tokens=tokens), "cost_usd": tokens / 100, "usage_complete": True}
        log.add(e.Joined(call=1, tool="f", run_id="child", head_seq=1, head="h", bounds=Bounds(), **totals))
    assert (log.state.spend.usage.input_tokens, log.state.spend.cost_usd) == (150, 1.5)


def test_an_overflow_sets_the_window_until_a_larger_prompt_passes(log):
    log.fail("context_overflow", tokens=9000)
    assert log.state.windows == {"m": 9000}
    log.reply("It fits.", tokens=9001)
    assert log.state.windows == {}


def take_step(log, random):
    """Add what a run could validly record next."""
    pick, coin = random.choice, lambda: random.random() < 0.3
    messages, unfinished = log.state.transcript.messages, log.state.transcript.unfinished()
    policy = Policy(deny=[f"tool:{pick('abc')}"]) if coin() else None
    steps = [
        lambda: log.add(e.Steered(text="Mind the tests.", policy=policy)),
        lambda: log.add(
            pick([e.Heard(), e.Paused(), e.Unpaused(), e.Noticed(guard="repeat", text="Again.")])
        ),
        lambda: log.add(e.Tainted(taint=Taint(private=coin(), untrusted=coin()))),
        lambda: log.resume(task=pick(["", "More."]), policy=policy),
    ]
    if not unfinished:
        starts = [at for at, message in enumerate(messages) if message.role == "assistant"]
        cut = Cut(before=pick([0, *starts]), keep=(0,))
        cost = None if random.random() < 0.05 else random.random()
        steps += [
            lambda: log.reply(
                pick(["", "Text."]), calls=random.randrange(4), tokens=random.randrange(999), cost=cost
            ),
        ] * 4
        steps += [
            lambda: log.fail(pick(["server", "context_overflow"]), tokens=random.randrange(999), cut=coin()),
            lambda: log.add(
                e.Compacted(cut=cut, summary="So far.", summarised=True, tokens_before=9, tokens_after=1)
            ),
        ]
    elif (call := pick(unfinished)).request:
        steps += [lambda: log.decide(call.number, pick(["approve", "deny", "expired"]))] * 6
    else:
        steps += [
            lambda: log.ask(call.number),
            lambda: log.dispatch(call.number, repeatable=coin(), private=coin(), untrusted=coin()),
            *[lambda: log.result(call.number, pick(["ok", "error", "denied", "interrupted"]))] * 2,
        ] * 3
    pick(steps)()


def growing(random):
    """One log, after each of its steps."""
    log = Log()
    for _ in range(60):
        take_step(log, random)
        yield log


def contents(value):
    """The guards keep their state in objects that compare by identity."""
    if is_dataclass(value):
        return {field.name: contents(getattr(value, field.name)) for field in fields(value)}
    if hasattr(value, "__dict__") and type(value).__eq__ is object.__eq__:
        return {name: contents(each) for name, each in vars(value).items()}
    return value


def for_any_record(test):
    return settings(max_examples=40)(given(random=st.randoms(use_true_random=True))(test))


@for_any_record
def test_every_call_is_followed_by_its_result(random):
    for log in growing(random):
        due = []
        for message in log.state.transcript.view():
            if message.role == "tool":
                assert message.call_id == due.pop(0)
            else:
                assert due == []
                due = [call.id for call in getattr(message, "calls", ())]
        assert due == []


@for_any_record
def test_taint_and_limits_only_grow_and_so_do_denials_until_a_message(random):
    before = Bounds()
    for log in growing(random):
        now = log.state.bounds
        assert now.taint | before.taint == now.taint
        assert now.limits[: len(before.limits)] == before.limits
        assert now.denials.keys() >= before.denials.keys() or log.entries[-1].kind in ("steer", "started")
        before = now
    assert all(each.policy in now.limits for each in log.entries if getattr(each, "policy", None))
    assert all(now.taint | each.taint == now.taint for each in log.entries if hasattr(each, "taint"))


@for_any_record
def test_spend_adds_up_and_an_unknown_cost_is_never_zero(random):
    *_, log = growing(random)
    bills = [each for each in log.entries if isinstance(each, e.Replied | e.ModelFailed)]
    costs, spend = [bill.cost_usd for bill in bills], log.state.spend
    resumed = log.state.segment.started.seq

    assert spend.usage == sum((bill.usage for bill in bills), Usage())
    assert spend.cost_usd == (None if None in costs else pytest.approx(sum(costs)))
    assert spend.charged.tokens == sum(bill.charged.tokens for bill in bills if bill.seq > resumed)
    assert spend.complete == (not any(getattr(bill, "cut", False) for bill in bills))


@for_any_record
def test_entries_read_back_from_json_fold_to_the_same_state(random):
    *_, log = growing(random)
    first, *rest = (e.read_entry(each.model_dump_json()) for each in log.entries)
    state = folding.begin("run", first)
    for entry in rest:
        folding.apply(state, entry)
    assert contents(state) == contents(log.state)


@for_any_record
def test_a_prompt_extends_the_one_before_it_between_compactions(random):
    before = []
    for log in growing(random):
        if isinstance(log.entries[-1], e.Compacted):
            before = []
        # The model is called only once every call has its result.
        if not log.state.transcript.unfinished():
            prompt = log.state.transcript.view()
            assert prompt[: len(before)] == before
            before = prompt
