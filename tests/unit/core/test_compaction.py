"""Cutting a transcript down, on seeded transcripts of every shape."""

import random
import re
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from outlast.core.context.compaction import Cut, marks, plan_cut, render, summary_room
from outlast.core.context.messages import AssistantMessage, Call, ResultMessage, UserMessage, size_of
from outlast.core.context.results import mark_as_data, shorten

SEEDS = st.integers(0, 2**32)
FENCE = re.compile(r'<untrusted-data (id="\w+") note="[^"]*">\n.*?\n</untrusted-data \1>', re.DOTALL)
STRANGER = "§"
TASK = UserMessage(text="The task. " * 20, origin="task")


def one_turn(n, *results, arguments="{}", read=None):
    calls = tuple(Call(id=f"{n}.{k}", name="look", arguments=arguments) for k in range(len(results)))
    answers = (
        ResultMessage(call_id=c.id, text=t, source=n, read=read) for c, t in zip(calls, results, strict=True)
    )
    return [AssistantMessage(text=f"Turn {n}.", calls=calls), *answers]


def transcript(seed, *, largest=30_000):
    """`largest` bounds everything but results."""
    pick, messages = random.Random(seed), [TASK]

    def text(letter, most):
        return letter * int(most ** pick.random())

    def result():
        if pick.random() < 0.6:
            return text("é", 12_000)
        before, after = pick.choice([("", ""), ("Error: ", ""), (text("e", 900), "\n" + text("m", 200))])
        return before + mark_as_data(text(STRANGER, 12_000)) + after

    if pick.random() < 0.5:
        messages.append(UserMessage(text="Old summary.", origin="summary"))
    for n in range(pick.randrange(40)):
        results = [result() for _ in range(pick.choice([0, 1, 1, 1, 3]))]
        messages += one_turn(n, *results, arguments=text("a", largest), read=pick.choice([None, "x", "y"]))
        if pick.random() < 0.2:
            origin = pick.choice(["task", "person", "runtime"])
            messages.append(UserMessage(text=f"{n} {text('p', largest)}", origin=origin))
    return messages


def cut_down(messages, goal):
    cut = plan_cut(messages, goal)
    return cut, cut.apply(messages, "S" * summary_room(messages, goal))


def by_origin(messages, origin):
    return [each for each in messages if getattr(each, "origin", None) == origin]


def fenced(text):
    return not re.search(f"{STRANGER}|untrusted-data", FENCE.sub("", text))


@settings(max_examples=150)
@given(SEEDS, st.integers(-1000, 60_000))
def test_any_cut_keeps_pairs_tasks_fences_and_one_summary(seed, goal):
    messages = transcript(seed)
    cut, after = cut_down(messages, goal)

    waiting = []
    for message in after:
        if isinstance(message, ResultMessage):
            assert message.call_id == waiting.pop(0)
        else:
            assert not waiting
            waiting = [each.id for each in getattr(message, "calls", ())]
    assert not waiting
    assert (after[0], by_origin(after, "task")[-1]) == (TASK, by_origin(messages, "task")[-1])
    assert all(fenced(message.text) for message in after)
    assert by_origin(after, "summary") == ([after[1]] if cut.before else by_origin(messages, "summary"))
    assert not cut.before or after[1].text.startswith("SSS")
    assert size_of(after) <= size_of(messages)
    assert Cut.model_validate_json(cut.model_dump_json()) == cut


@settings(max_examples=150)
@given(SEEDS, st.integers(8000, 60_000))
def test_the_goal_is_met_and_the_recent_turns_stay_when_only_results_are_large(seed, goal):
    messages = transcript(seed, largest=600)
    cut, after = cut_down(messages, goal)

    assert size_of(after) <= goal
    assert size_of(messages) > goal or cut == Cut()
    turns = [n for n, each in enumerate(messages) if isinstance(each, AssistantMessage)]
    for n in turns:
        if n == turns[-1] or size_of(messages[n:]) < goal / 3:
            assert messages[n] in after
        if size_of(messages[n:]) < goal / 3:
            assert all(each in after for each in messages[n:] if not getattr(each, "read", None))


@given(SEEDS, st.integers(8000, 60_000))
def test_turns_and_steering_of_any_size_come_to_fit_the_window(seed, goal):
    messages = [
        each for each in transcript(seed, largest=10**6) if each is TASK or not by_origin([each], "task")
    ]

    assert size_of(cut_down(messages, goal)[1]) < goal / 0.45


def test_a_result_that_a_later_read_replaced_goes_before_an_older_one():
    messages = [
        TASK,
        *one_turn(1, "a" * 5000),
        *one_turn(2, "b" * 5000, read="x"),
        *one_turn(3, "c" * 5000, read="x"),
    ]

    assert plan_cut(messages, 12_000) == Cut(thin={4: 0})
    assert "read_result(id=2)" in cut_down(messages, 12_000)[1][4].text


def test_a_turn_too_large_to_keep_goes_without_what_was_said_after_it():
    notice = UserMessage(text="Answer now.", origin="runtime")
    messages = [TASK, *one_turn(1, "Saved.", arguments="a" * 99_000), notice]

    assert cut_down(messages, 9000)[1][2:] == [notice]


@settings(max_examples=30)
@given(st.floats(0, 0.85), st.booleans())
def test_a_window_that_the_task_or_the_tools_mostly_fill_is_not_compacted_every_turn(share, tools):
    window, fixed = 100_000, int(100_000 * share)
    preamble, messages = fixed * tools, [UserMessage(text="t" * (fixed * (not tools)), origin="task")]
    compacted = []
    for n in range(120):
        messages += one_turn(n, "r" * 600, arguments="a" * 300)
        due, goal = marks(messages, window, preamble)
        if size_of(messages) > due:
            messages = cut_down(messages, goal)[1]
            compacted.append(n)
        assert size_of(messages) + preamble < window

    assert compacted
    assert all(later - n >= 4 for n, later in pairwise(compacted))
    assert marks([TASK], window, 0) == (70_000, 45_000)


@settings(max_examples=150)
@given(SEEDS, st.integers(1000, 60_000))
def test_the_summarisers_record_fits_with_the_earlier_summary_and_whole_fences(seed, limit):
    messages = transcript(seed)
    record = render(messages, limit)

    assert len(record.encode()) <= limit
    assert "User: The task." in record
    assert ("Earlier summary: Old summary." in record) == bool(by_origin(messages, "summary"))
    assert fenced(record)


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=3))
def test_a_stranger_who_writes_a_fence_stays_inside_ours_however_often_it_is_cut(limits):
    text = mark_as_data(STRANGER * 500 + mark_as_data("x") + STRANGER * 500)
    for limit in limits:
        text = shorten(text, limit)

    assert fenced(text)
