"""The work of `outlast show --prompt` and `outlast export`. They need only the store."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

from pydantic import JsonValue

from outlast.cli.render.markdown import section, span
from outlast.cli.render.prompts import prompt_lines
from outlast.cli.terminal import out
from outlast.core.log import entries as e
from outlast.core.log.prompts import read_part
from outlast.core.log.turns import Turn, Turns
from outlast.explanations import describe_inputs, describe_part, describe_turn
from outlast.presentation import describe_entry
from outlast.store import RunInfo, Store

_PAGE = 50


class _Item(NamedTuple):
    """An entry, the parts of its prompt that have changed, and the turn that it completes."""

    entry: e.Entry
    prompt: dict[str, JsonValue]
    figures: Turn | None


async def show_prompt(run_id: str, turn: int, attempt: int | None, *, json: bool) -> None:
    prompt = await Store().prompt(run_id, turn, attempt=attempt)
    return out.json(prompt) if json else out.lines(prompt_lines(prompt))


async def export(run_id: str, form: Literal["md", "jsonl"]) -> None:
    store, turn = Store(), 0
    info = await store.info(run_id)
    if form == "md":
        out.stream(f"# Run {span(run_id)}\n\nTimes are in UTC.\n\n")
    async for entry, prompt, figures in _items(store, info):
        if form == "jsonl":
            more = {"prompt": prompt, "figures": figures}
            out.json(entry.model_dump(mode="json") | {k: v for k, v in more.items() if v}, indent=None)
            continue
        if entry.turn > turn:
            out.stream(f"## Turn {(turn := entry.turn):,}\n\n")
        if not (shown := describe_entry(entry)).minor:
            out.stream(section(shown, f"{entry.at:%F %T}"))
        parts = [describe_part(name, value) for name, value in prompt.items()]
        for each in (*describe_inputs(entry), *parts, *([describe_turn(figures)] if figures else ())):
            out.stream(section(each))


async def _items(store: Store, info: RunInfo) -> AsyncIterator[_Item]:
    """The record as it is now, a page at a time, with each result whole."""
    turns, seq, known = Turns(), 0, dict[str, str]()
    while page := await store.entries(info.run_id, after=seq, limit=min(_PAGE, info.seq - seq)):
        for entry in page:
            seq, figures, prompt = entry.seq, turns.take(entry), {}
            if isinstance(entry, e.ModelCalled) and entry.setup and entry.purpose in e.SPOKEN:
                for name, key in entry.setup.parts.items():
                    if key != known.get(name):
                        prompt[name] = read_part(name, await store.prompt_part(info.run_id, key))
                known = entry.setup.parts
            cut = isinstance(entry, e.Returned) and entry.parcel
            whole = await store.whole_entry(info.run_id, seq) if cut else None
            yield _Item(whole or entry, prompt, figures)
