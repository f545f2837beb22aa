"""The checker passes a clean campaign, and finds each violation that is planted in it."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace as Fields

import pytest

from chaos.evidence import Evidence
from chaos.model import Asked
from chaos.notes import Choice, Notes, Sent
from outlast.core.log import entries as e

START = datetime(2027, 1, 1, tzinfo=UTC)
KINDS = {each.model_fields["kind"].default: each for each in e.KINDS}
HOUR = 3600


def at(seconds):
    return START + timedelta(seconds=seconds)


def entry(kind, seconds=9, /, **fields):
    """A real entry with only the fields that the checker reads."""
    assert fields.keys() <= KINDS[kind].model_fields.keys()
    return KINDS[kind].model_construct(at=at(seconds), **fields)


def request(request_id, kind, seconds=9):
    return entry("request", seconds, request=Fields(request_id=request_id, kind=kind))


def decision(request_id, choice, seconds=9, **fields):
    return entry("decision", seconds, request_id=request_id, decision=choice, **fields)


def info(run_id, **changes):
    fields = {"task": run_id, "state": "ended", "outcome": "done", "segment": 1, "root_id": None}
    return Fields(run_id=run_id, **fields | changes)


def failure(message):
    return Fields(ok=False, outcome=Fields(kind="failed", error=message))


def notification(event, id, run_id="a"):
    return {"id": id, "event": event, "run_id": run_id}


def clean():
    """Run `a` is approved, refunds, is steered and delegates. Run `b` fails, as it should."""
    notes = Notes(
        started=["a", "b"],
        results={"a": Fields(ok=True), "b": failure("It was terminated.")},
        signals=[Sent("a", "<signal 0>", taken=True)],
        choices=[
            Choice("q", "a.refund", "approve", "p0", "accepted"),
            Choice("q", "a.refund", "deny", "p1", "refused"),
        ],
        doomed={"b": "terminated"},
        sheltered={"a"},
        bystanders={"a"},
        deaths={"b": 3},
        notifications=[notification("run.ended", 1), notification("run.ended", 2, "b")],
    )
    log = [
        Asked("a", 0, at(1).timestamp(), ""),
        Asked("a", 1, at(8).timestamp(), "Moved a.refund <signal 0>"),
    ]
    evidence = Evidence(notes, log, {"a.refund": ["key"]})
    evidence.now, evidence.verifications = at(9 * HOUR), [Fields(run_id="a", ok=True)]
    evidence.infos = {"a": info("a"), "a.1": info("a.1", root_id="a"), "b": info("b", outcome="failed")}
    evidence.records = {
        "a": [
            entry("started", 0),
            entry("model_call", 1, step="m1"),
            entry("reply", 2, step="m1", text="#0#"),
            request("q", "approval", 2),
            decision("q", "approve", 3, by="p0"),
            entry("dispatch", 4, call=1),
            entry("result", 5, call=1, status="ok"),
            entry("steer", 6, text="<signal 0>"),
            entry("spawn", 6, run_id="a.1"),
            entry("model_call", 8, step="m2"),
            entry("reply", 9, step="m2", text="#1#"),
            entry("ended"),
        ],
        "a.1": [entry("started", 6), entry("ended", 7)],
        "b": [entry("started", 0), entry("ended", 1)],
    }
    return evidence


def add(*entries, run_id="a", ends=9):
    """Put entries before the run's ending, which comes at `ends`."""

    def plant(evidence):
        evidence.records[run_id][-1:] = [*entries, entry("ended", ends)]

    return plant


def drop(kind):
    return lambda x: x.records.update(a=[each for each in x.records["a"] if each.kind != kind])


def paid(label, *keys):
    return lambda x: x.ledger.setdefault(label, []).extend(keys)


def asked(task, turn, seconds):
    return lambda x: x.log.append(Asked(task, turn, at(seconds).timestamp(), ""))


def prompted(text):
    return lambda x: x.log.append(x.log.pop()._replace(prompt=text))


def listed(run_id, **changes):
    return lambda x: x.infos.update({run_id: info(run_id, **changes)})


def chose(choice, answer):
    return lambda x: x.notes.choices.append(Choice("r", "a.refund", choice, "p2", answer))


def answered(n, answer):
    return lambda x: setattr(x.notes.choices[n], "answer", answer)


def notified(event, *ids):
    return lambda x: x.notes.notifications.extend(notification(event, id) for id in ids)


def problems(*plants):
    evidence = clean()
    for plant in plants:
        plant(evidence)
    return evidence.problems()


CLAIM = entry("model_call", step="m3")
STALL = entry("stalled", since=at(9), retry_at=at(HOUR))
SLEEP = entry("sleep", until=at(HOUR))
IGNORED = entry("ignored_signal", payload="<signal 0>", reason="It is malformed.")

VIOLATIONS = [
    ("a is lost or hung", lambda x: x.notes.results.pop("a")),
    ("b is lost or hung", lambda x: x.infos.pop("b")),
    ("a ended as", lambda x: x.notes.results.update(a=failure("A bug."))),
    ("should have failed with", lambda x: x.notes.results.update(b=failure("Something else."))),
    ("should have failed with", lambda x: x.notes.results.update(b=Fields(outcome=Fields(kind="done")))),
    ("a has 2 segments", listed("a", segment=2)),
    ("a has 1 segments", lambda x: x.notes.resumed.add("a")),
    ("Sub-agent a.1 is working", listed("a.1", root_id="a", state="working", outcome=None)),
    ("Sub-agent a.1 is failed", listed("a.1", root_id="a", outcome="failed")),
    ("Task b has 2 runs", listed("c", task="b")),
    ("a was silent", add(ends=HOUR)),
    ("a was silent", add(SLEEP, ends=2 * HOUR)),
    ("a was silent", add(SLEEP, entry("wake"), ends=HOUR)),
    ("a was silent", add(STALL, ends=2 * HOUR), notified("run.stalled", 3)),
    ("a was silent", add(STALL, CLAIM, ends=HOUR), notified("run.stalled", 3)),
    ("a.1 was silent", lambda x: x.records["a.1"].pop()),
    ("a.refund was paid 2 times", paid("a.refund", "key")),
    (
        "a.refund was paid 2 times",
        paid("a.refund", "key"),
        chose("retry", "refused"),
        add(decision("r", "withdrawn")),
    ),
    (
        "several idempotency keys",
        paid("a.refund", "other"),
        chose("retry", "accepted"),
        add(decision("r", "retry", by="p2")),
    ),
    ("b.refund was paid without approval", paid("b.refund", "key")),
    ("a.refund, which was never paid", lambda x: x.ledger.clear()),
    ("a went to recovery", add(request("r", "recovery"))),
    ("a started call 1 2 times", add(entry("dispatch", call=1))),
    ("a was blamed", add(entry("result", call=2, status="interrupted"))),
    ("b killed 4 workers", lambda x: x.notes.deaths.update(b=4)),
    ("model calls that are not on record", asked("a", 2, 9)),
    ("belong to no run", asked("z", 0, 9)),
    ("two replies on record", add(entry("reply", step="m3", text="#1#"))),
    ("asked for again", asked("a", 0, 5), add(CLAIM)),
    ("claimed step m2 again", add(entry("model_call", step="m2"))),
    ("on record 0 times", drop("steer"), prompted("")),
    ("on record 2 times", add(entry("steer", text="<signal 0>")), prompted("<signal 0>" * 2)),
    ("was ignored: It is malformed", drop("steer"), prompted(""), add(IGNORED)),
    ("the model heard it 0 times", prompted("")),
    ("Nobody sent the decision on r", add(decision("r", "approve"))),
    ("q was decided 2 times", add(decision("q", "withdrawn"))),
    ("is lost", chose("abort", "open")),
    ("got no answer", answered(1, "RPCError('Too many updates')")),
    ("got a false answer", answered(1, "accepted")),
    ("got a false answer", answered(0, "refused"), lambda x: x.ledger.clear(), prompted("<signal 0>")),
    ("b ended 1 times, and the webhook heard of 0", lambda x: x.notes.notifications.pop()),
    ("a ended 1 times, and the webhook heard of 2", notified("run.ended", 3)),
    ("a stalled 1 times, and the webhook heard of 0", add(STALL)),
    ("a stalled 1 times, and the webhook heard of 2", add(STALL, STALL), notified("run.stalled", 3, 4)),
    (
        "b: Entry 2 was changed",
        lambda x: x.verifications.append(Fields(run_id="b", ok=False, problem="Entry 2 was changed")),
    ),
]
ALLOWED = {
    "nothing": [],
    "a retry that a person chose": [
        paid("a.refund", "key"),
        chose("retry", "open"),
        add(decision("r", "retry", by="p2")),
    ],
    "a late result that beats a person": [
        chose("abort", "refused"),
        add(decision("r", "completed", via="late_result")),
    ],
    "a request from a thawed worker": [
        asked("a", 0, 5),
        add(CLAIM),
        lambda x: x.notes.thaws.append(at(4).timestamp()),
    ],
    "a notification delivered again": [notified("run.ended", 1)],
    "a long sleep": [add(SLEEP, ends=HOUR)],
    "a long stall": [add(STALL, ends=HOUR), notified("run.stalled", 3)],
    "a long wait for a person": [add(request("r", "approval"), decision("r", "withdrawn", HOUR), ends=HOUR)],
    "a long wait for a sub-agent": [add(ends=HOUR), add(SLEEP, run_id="a.1", ends=HOUR)],
}


@pytest.mark.parametrize("plants", ALLOWED.values(), ids=ALLOWED)
def test_a_campaign_that_keeps_every_promise_has_no_problems(plants):
    assert problems(*plants) == []


@pytest.mark.parametrize("violation", VIOLATIONS, ids=lambda violation: violation[0])
def test_a_planted_violation_is_the_one_problem_found(violation):
    words, *plants = violation
    [problem] = problems(*plants)
    assert words in problem
