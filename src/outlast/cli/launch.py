"""The work of `outlast run`."""

import asyncio
import logging
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

from temporalio.exceptions import ApplicationError
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.worker import Worker

from outlast.client import Runs
from outlast.core.budget import Budget
from outlast.core.errors import InvalidInput
from outlast.core.inputs import MAX_TEXT, RunInput, check_run_id
from outlast.core.rules import Rule
from outlast.embedded import temporal_client
from outlast.models.protocol import ErrorKind
from outlast.plugin import OutlastPlugin
from outlast.store import Store

from .agents import AgentOptions
from .attend import Attendant
from .audits import receipt_for, require_writable, save_receipt
from .checking import require_sandbox
from .exits import Exit
from .feed import Feed
from .render.results import result_lines
from .rules_file import keep_rules
from .running import exit_at_once, on_interrupt
from .terminal import BAR, err, out


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The command's options, not yet validated."""

    task: str
    agent: Mapping[str, object]
    budget: Mapping[str, object]
    run_id: str | None
    labels: Mapping[str, str] | None
    receipt: Path | None


async def launch(wanted: Launch, *, by: str, json: bool) -> Exit:
    # Bad input is refused before Temporal starts.
    budget = Budget.parse(wanted.budget, "The budget")
    options = AgentOptions.parse(wanted.agent, "An option")
    agent = options.build()
    if agent.plan_first and agent.policy.unattended:
        raise InvalidInput("An unattended run has nobody to approve its plan. Choose one of the two.")
    require_sandbox(agent)
    receipt = wanted.receipt and _place_for(wanted.receipt)
    task = _read_task() if wanted.task == "-" else wanted.task
    RunInput.parse({"agent": agent.name, "task": task, "labels": wanted.labels}, "The run's input")
    if wanted.run_id is not None:
        check_run_id(wanted.run_id)
    if options.rules:
        keep_rules(options.rules)
    _quieten_temporal()
    plugin = OutlastPlugin(agent)
    await plugin.store.id()

    queue, interrupted = f"outlast-run-{secrets.token_hex(8)}", asyncio.Event()
    async with temporal_client(keep=True) as client, Worker(client, task_queue=queue, plugins=[plugin]):
        on_interrupt(
            interrupted.set, lambda: exit_at_once("Left without waiting. `outlast runs` lists the run.")
        )
        runs = Runs(client, store=plugin.store, task_queue=queue, via="cli")
        run = await runs.start(agent, task, id=wanted.run_id, budget=budget, labels=wanted.labels)
        err.line(("Run ", "bold"), (run.id, "bold"))
        feed = Feed(text=err if json else out, notes=err)
        keep = partial(_keep, options.rules)
        result = await Attendant(run, feed, by=by, interrupted=interrupted, keep=keep).attend()
        err.lines(result_lines(result, await run.summary()))
        if json:
            out.json(result)
        if receipt and not await _save(plugin.store, run.id, receipt):
            return Exit.of(result) or Exit.ERROR
    return Exit.of(result)


def _place_for(receipt: Path) -> Path:
    file = Path(os.path.expanduser(receipt))  # noqa: PTH111
    require_writable(file)
    return file.resolve()


async def _save(store: Store, run_id: str, file: Path) -> bool:
    try:
        save_receipt(await receipt_for(store, run_id), file)
    except OSError as error:
        problem = f"Cannot write {file}: {error.strerror}. `outlast receipt {run_id}` prints the receipt."
        err.line(("Error: ", "bold red"), problem)
        return False
    err.line((f"The receipt is in {file}", "dim"))
    return True


def _keep(file: Path | None, rules: Sequence[Rule]) -> None:
    """A file that cannot be written does not stop the run."""
    if file and rules:
        try:
            keep_rules(file, rules)
        except OSError as error:
            warning = f"Cannot write {file}: {error.strerror}. Add these rules to it yourself."
            err.lines([[(warning, "yellow")], *([BAR, str(rule)] for rule in rules)])


def _quieten_temporal() -> None:
    """The feed already tells of retries and stopped steps, which Temporal would warn of again."""

    def is_news(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not (
            isinstance(error, ApplicationError) and error.type in (*get_args(ErrorKind), "superseded")
        )

    logging.getLogger("temporalio.activity").addFilter(is_news)
    errors = LoggingConfig(filter=TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=errors)), error_if_already_set=False)


def _read_task() -> str:
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stdin:
            return stdin.read(MAX_TEXT + 1)
    except UnicodeDecodeError:
        raise InvalidInput("The task on standard input is not UTF-8 text. Convert it first.") from None
