"""Which tools are shown, and how the others are found."""

import pytest

from outlast import Agent, Policy, tool
from outlast.core.policy.policy import Gate
from outlast.models import ToolSpec
from outlast.toolkit import ask_user, fetch, files, shell, todo, wait
from outlast.toolkit.catalog import Catalog, search

SPECS = [
    ToolSpec(name=name, description=about, parameters={"properties": {argument: {}}})
    for name, about, argument in [
        ("list_invoices", "List the invoices of a customer.", "customer"),
        ("create_invoice", "Create a draft invoice for a customer.", "customer"),
        ("sendEmail", "Send a message to a customer, such as an invoice or a reply.", "address"),
        ("crm_update_company", "Change the details of a company.", "vat_number"),
        ("issue_refund", "Give a customer their money back.", "cents"),
        ("get_status", "Say how the service is doing.", "region"),
        ("tianqi", "查询城市的天气", "city"),
    ]
]


@tool(read_only=True)
def act() -> None:
    """Do one of the very many things that this system can do, and say how it went."""


def many(count, prefix="t"):
    return {f"{prefix}{n}": act.replace(name=f"{prefix}{n}") for n in range(count)}


def shown(toolbox, gate=None, loaded=(), **options):
    return [spec.name for spec in Catalog(toolbox, gate or Gate(), **options).specs(loaded)]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("creating invoices", "create_invoice"),
        ("list invoice", "list_invoices"),
        ("email the customer", "sendEmail"),
        ("update companies", "crm_update_company"),
        ("VAT number", "crm_update_company"),
        ("money back", "issue_refund"),
        ("refunded", "issue_refund"),
        ("statuses", "get_status"),
        ("天气", "tianqi"),
        ("use get_status for an invoice of a customer", "get_status"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert search(SPECS, query).names[0] == best


def test_exact_names_load_just_those_and_no_match_says_so():
    assert search(SPECS, "sendEmail, list_invoices").names == ("sendEmail", "list_invoices")
    assert {str(search(SPECS, query)) for query in ("zebra", "", "*(")} == {
        "No tool matches. Try other words."
    }


def test_few_or_small_tools_need_no_search_unless_the_window_is_small():
    assert len(shown(many(20), window=100)) == 20
    assert len(shown(many(40))) == 40
    assert shown(many(40), window=8000) == ["find_tools"]


def test_built_in_tools_and_a_few_of_the_agents_own_stay_beside_a_large_toolset():
    own = Agent("a", model="ollama:m", tools=[files(), shell(), fetch(), todo(), ask_user(), wait()]).toolbox
    assert shown(own | many(200), own=own | many(200)) == [*own, "find_tools"]
    own |= many(3, "own")
    assert shown(own | many(200), own=own) == [*own, "find_tools"]


def test_tools_can_be_kept_loaded_and_loaded_ones_come_last_in_their_order():
    names = shown(many(200), keep_loaded=["t19?"], loaded=["t7", "nothing", "t190", "t2"])
    assert names == [*(f"t19{n}" for n in range(10)), "find_tools", "t7", "t2"]
    assert shown(many(200), keep_loaded=["*"]) == list(many(200))


def test_a_denied_tool_is_neither_found_nor_hinted_at_and_a_denied_search_shows_the_rest():
    catalog = Catalog(many(200) | many(1, "secret"), Gate(Policy(deny=["tool:secret*"])))
    assert catalog.search_tool("find_tools")("secret0").names == ()
    assert "secret" not in str(catalog.specs(["secret0"]))
    assert shown(many(200), Gate(Policy(deny=["tool:find_tools"]))) == list(many(200))


def test_the_search_gives_way_to_a_tool_of_its_name_and_stays_small_for_any_number():
    [spec] = Catalog(many(5000) | {"find_tools": act.replace(name="find_tools")}, Gate()).specs([])
    assert (spec.name, spec.size < 3000) == ("find_tools_", True)
