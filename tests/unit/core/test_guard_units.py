from hypothesis import given
from hypothesis import strategies as st

from outlast import Guards
from outlast.core.guards.rounds import Seen
from outlast.core.guards.watch import GuardState


def seen(name, result="same"):
    return Seen(tool="t", arguments=name, target=name, label=name, result=result)


def notices(rounds, guards=None):
    """The notices after each round, up to the one that stops the run."""
    watch, given_so_far, found = GuardState(), 0, []
    for turn, calls in enumerate(rounds, 1):
        watch.observe_round(calls, turn, ())
        found.append(due := watch.notices(guards or Guards(), given_so_far))
        given_so_far += sum(notice.guard == "boredom" for notice in due)
        if any(notice.cause for notice in due):
            break
    return found


@given(
    st.lists(
        st.sampled_from(["a", "b", "ab", "abc", "c"]).flatmap(lambda s: st.integers(1, 7).map(s.__mul__))
    )
)
def test_a_run_is_stuck_exactly_when_it_first_ends_in_six_copies_of_a_cycle(pieces):
    names = "".join(pieces)
    ends = [
        n
        for n in range(len(names) + 1)
        for size in (1, 2, 3)
        if n >= 6 * size and names[:n].endswith(names[n - size : n] * 6)
    ]

    found = notices([(seen(name),) for name in names])

    assert [n for n, due in enumerate(found, 1) if any(notice.cause for notice in due)] == ends[:1]
    assert sum(notice.guard == "boredom" for due in found for notice in due) <= 3
    assert not any({"repeat", "boredom"} <= {notice.guard for notice in due} for due in found)


@given(st.text("ab", max_size=60))
def test_changing_results_never_draw_a_notice(names):
    assert not any(notices([(seen(name, str(n)),) for n, name in enumerate(names)]))


def test_boredom_forgets_a_target_after_a_gap_of_more_than_three_turns():
    def spaced(gap):
        return [(seen("x" if turn % gap == 0 else str(turn)),) for turn in range(2 * gap + 1)]

    assert [notice.count for notice in notices(spaced(3))[-1]] == [3]
    assert not any(notices(spaced(4)))
