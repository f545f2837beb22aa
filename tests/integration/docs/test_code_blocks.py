"""The code blocks and links of the README, the manual and the examples. A new one needs no edit here."""

import itertools
import json
import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import typer
from markdown_it import MarkdownIt

from outlast.cli.agents.agent_file import read_team
from outlast.cli.app import app
from outlast.console import Access
from outlast.toolkit import Sandbox

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
LANGUAGES = {"python", "toml", "json", "sh", "console", "text", "mermaid"}
PYTEST = ("-m", "pytest", "-q", "--asyncio-mode=auto", "-p", "no:langsmith_plugin")

# What the commands in the docs take for granted.
AGENTS = '''
from outlast import Agent, tool

@tool
def refund(cents: int, order_id: str = "") -> str:
    """Refund an order."""
    return "Refunded."

support = Agent("support", model="openai-chat:gpt-4o", tools=[refund])
'''
FILES = {
    "agents.py": AGENTS,
    "shop.py": AGENTS,
    "coder.toml": 'model = "openai-chat:gpt-4o"\ntools = ["files", "shell", "fetch"]\n',
    # The sandbox does not show an editable install, so it cannot load Outlast's plugin.
    "pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n",
    "tests/test_app.py": "def test_app():\n    assert True\n",
}


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    @property
    def file_name(self):
        """The name in a first line such as `# team/reader.toml`."""
        named = re.match(r"# ([\w/-]+\.(?:toml|py))\n", self.text)
        return named and named[1]


BLOCKS = [
    Block(page, token.map[0] + 1, token.info.strip(), token.content)
    for page in PAGES
    for token in MarkdownIt().parse(page.read_text())
    if token.type in ("fence", "code_block")
]


def each_block(language):
    found = [block for block in BLOCKS if block.language == language]
    return pytest.mark.parametrize(
        "block", found, ids=lambda block: f"{block.page.relative_to(ROOT)}:{block.line}"
    )


def save(reader, block, default_name):
    """Write a block, beside those of its page that have a name."""
    for other in BLOCKS:
        if other.page == block.page and other.file_name:
            reader.write(other.file_name, other.text)
    return reader.write(block.file_name or default_name, block.text)


def commands(text):
    """The variables and the words of each command."""
    for line in text.replace("\\\n", "").splitlines():
        words, variables = shlex.split(line, comments=True), {}
        while words and re.match(r"[A-Z_]+=", words[0]):
            name, _, variables[name] = words.pop(0).partition("=")
        if words:
            yield variables, words


def parses(words):
    command, rest = typer.main.get_command(app), words[1:]
    while hasattr(command, "commands"):
        command = command.commands[rest.pop(0)]
    return command.make_context("outlast", rest)


def has_target(words):
    return re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)


def files_exist(words):
    return all((ROOT / word).exists() for word in words if re.fullmatch(r"\w[\w/-]*\.(py|ya?ml)", word))


# Commands that are not run here, by how they begin, and what is checked instead.
NOT_RUN = {
    "make ": has_target,
    "pip install ": lambda words: words[2:] == [".[all]"],
    "docker ": files_exist,
    "python examples/": files_exist,  # tests/examples runs them
    "python benchmarks/": files_exist,
    "outlast console": parses,
    "outlast demo": parses,  # tests/cli runs it
    "export ": lambda words: all(re.match(r"[A-Z_]+=", word) for word in words[1:]),
}


def prepare(reader, text):
    """Make the files, runs and worker that a block speaks of."""
    for name, content in FILES.items():
        reader.write(name, content)
    if "--check" in text and (problem := Sandbox().shortfall()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    for run_id in set(re.findall(r"(?<!--id )\b(?:fix-42b?|RUN_ID)\b", text)):
        reader.outlast("run", "Take three turns" if "--turn" in text else "Fix it", "--id", run_id).succeed()
    if re.search(r'--agent support|"agent": "support"', text):
        reader.outlast("worker", "shop.py").serving()
    if "refund-1043" in text:
        reader.outlast("send", "refund-1043", "Refund order 1043", "--agent", "support").succeed()


def run(reader, variables, words):
    match words:
        case ["outlast", "worker", *arguments]:
            reader.outlast("worker", *arguments, **variables).serving().kill()
        case ["outlast", *arguments, ">", file]:
            reader.write(file, reader.outlast(*arguments, **variables).succeed())
        case ["outlast", *arguments]:
            reader.outlast(*arguments, **variables).succeed()
        case ["temporal", *arguments] if not variables:
            reader.temporal(*arguments)
        case _:
            pytest.fail(f"{shlex.join(words)} cannot be run. Say in NOT_RUN what can be checked.")


def test_every_block_is_in_a_language_that_is_tested():
    assert len(BLOCKS) > len(PAGES)
    assert [block[:3] for block in BLOCKS if block.language not in LANGUAGES] == []


@each_block("python")
def test_a_python_block_runs(block, reader):
    has_tests = re.search(r"^(async )?def test_", block.text, re.MULTILINE)
    file = save(reader, block, "test_block.py" if has_tests else "block.py")
    program = reader.python(*PYTEST, str(file)) if has_tests else reader.python(str(file))
    program.succeed()
    assert "Traceback" not in program.output()


@each_block("toml")
def test_a_toml_block_is_an_agent_file_or_a_tokens_file(block, reader):
    if block.text.startswith("[tokens."):
        assert Access.read(block.text, "tokens.toml", {"ON_CALL_TOKEN": "x" * 16}).named
        return
    file = save(reader, block, "agent.toml")
    inherited = {"model": os.environ["OUTLAST_MODEL"]} if block.file_name else {}
    assert read_team(file, reader.folder, inherited).agents


def test_every_json_block_parses():
    assert all(json.loads(block.text) is not None for block in BLOCKS if block.language == "json")


@each_block("sh")
def test_the_commands_of_a_shell_block_work(block, reader):
    subprocess.run(["sh", "-n"], input=block.text, text=True, check=True)
    prepare(reader, block.text if re.search(r"^(outlast|temporal) ", block.text, re.MULTILINE) else "")
    for variables, words in commands(block.text):
        line = " ".join(words)
        if check := next((check for start, check in NOT_RUN.items() if line.startswith(start)), None):
            assert check(words), line
        elif "REQUEST_ID" in line:
            started = re.search(r"--workflow-id (\S+)", line)
            request = reader.open_request(started and started[1])
            run(reader, variables, [word.replace("REQUEST_ID", request) for word in words])
        else:
            run(reader, variables, words)
    for schedule in re.findall(r"schedule create --schedule-id (\S+)", block.text):
        reader.temporal("schedule", "delete", "--schedule-id", schedule)


@each_block("console")
def test_the_commands_of_a_transcript_parse(block):
    typed = re.findall(r"^\$ (outlast .*)", block.text, re.MULTILINE)
    assert typed
    assert all(parses(words) for _, words in commands("\n".join(typed)))


def test_the_tutorials_agents_answer_and_refund_once_after_approval(reader):
    for block in BLOCKS:
        if block.page.name == "tutorial.md" and block.file_name:
            reader.write(block.file_name, block.text)
    reader.outlast("worker", "refunds.py").serving()
    assert "kettle" in reader.outlast("run", "What is order 1042?", "--agent", "orders.py").succeed()
    reader.outlast("send", "tutorial", "Refund order 1042", "--agent", "cashier").succeed()
    reader.open_request("tutorial")
    assert not (reader.folder / "ledger.txt").exists()
    reader.outlast("approve", "tutorial").succeed()
    reader.outlast("watch", "tutorial").succeed()
    assert (reader.folder / "ledger.txt").read_text() == "1042 1999\n"


def anchors(page):
    tokens = MarkdownIt().parse(page.read_text())
    titles = [title.content for tag, title in itertools.pairwise(tokens) if tag.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_into_the_manual_leads_to_a_page_and_a_heading():
    headings = {page: anchors(page) for page in PAGES}
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            if not any(each.is_relative_to(ROOT / "docs") for each in (page, target)):
                continue
            # The API reference has its headings only once it is built, so `make docs` checks those.
            has_heading = not anchor or target.name == "api.md" or anchor in headings.get(target, ())
            if not (target.exists() and has_heading):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert broken == []
