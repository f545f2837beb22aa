from hypothesis import given
from hypothesis import strategies as st

from outlast.models._wire.thinking import ThinkFilter


@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "<th", " ", "\n", "a"])), st.integers(1, 9))
def test_only_an_opening_think_section_is_dropped_however_it_is_split(parts, step):
    text, think = "".join(parts), ThinkFilter()
    shown = "".join(think.feed(text[at : at + step]) for at in range(0, len(text), step)) + think.flush()
    assert shown == (text.partition("</think>")[2].lstrip() if text.lstrip().startswith("<think>") else text)
