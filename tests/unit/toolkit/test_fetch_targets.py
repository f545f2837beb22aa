"""How URLs, rules and addresses are read. No test here opens a connection."""

from ipaddress import IPv4Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlast import Policy
from outlast.base.errors import InvalidInput
from outlast.core.policy.policy import Gate
from outlast.toolkit._fetch import fetch, net_subject
from outlast.toolkit._fetch.targets import parse
from outlast.toolkit.addresses import is_public


@pytest.mark.parametrize(
    ("text", "target", "guarded"),
    [
        ("HTTP://Docs.Example.ORG./a?b#c", "docs.example.org:80", False),
        ("example.org", "example.org:443", False),
        ("https://Bücher.example:8443", "xn--bcher-kva.example:8443", False),
        ("http://example.org/?to=http://1.2.3", "example.org:80", False),
        ("http://LOCALHOST.:1", "localhost:1", True),
        ("http://app.localhost", "app.localhost:80", True),
        ("http://127.1", "127.0.0.1:80", True),
        ("http://0177.0.0.01/", "127.0.0.1:80", True),
        ("http://[::ffff:127.0.0.1]", "127.0.0.1:80", True),
        ("http://[0:0:0:0:0:0:0:1]:81", "[::1]:81", True),
        ("::1", "[::1]:443", True),
        ("http://0", "0.0.0.0:80", True),
    ],
)
def test_a_host_has_one_spelling(text, target, guarded):
    subject = net_subject(text)
    assert (subject.act, subject.target, bool(subject.guarded)) == ("net", target, guarded)


@given(st.integers(0, 2**32 - 1))
def test_every_spelling_of_an_ipv4_address_is_the_same_subject(number):
    address = IPv4Address(number)
    octal = ".".join(f"0{part:o}" for part in address.packed)
    for spelling in (number, hex(number), f"0{number:o}", octal, f"[::ffff:{address}]", f"{address}."):
        assert net_subject(f"http://{spelling}/") == net_subject(f"{address}:80")


@given(st.lists(st.sampled_from([*"a1.:/@[]%\\#?é。 \n", "0x", "::", "xn--"]), max_size=10).map("".join))
def test_a_url_is_refused_or_is_requested_from_the_host_that_is_judged(rest):
    try:
        target = parse(f"http://{rest}")
    except InvalidInput:
        return
    assert target.url.raw_host.decode() == target.host.strip("[]")
    assert parse(str(target.url)).subject == target.subject


@pytest.mark.parametrize(
    "url",
    [
        *(
            "",
            "example.org",
            "file:///a",
            "ftp://a.test",
            "http://",
            "http://me:pw@a.test",
            "http://me@a.test",
        ),
        *("http://a.test:0", "http://a.test:65536", "http://*.test", "http://a..test", "http://1.2.3.256"),
        *(
            "http://[fe80::1%25lo]",
            "http://a.test/\r\nb",
            pytest.param("http://a.test/" + "a" * 9000, id="long"),
        ),
    ],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InvalidInput, match="cannot be fetched"):
        parse(url)


def test_only_global_unicast_addresses_are_public():
    public = "8.8.8.8 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::"
    other = (
        "127.0.0.2 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 255.255.255.255 "
        "192.0.0.100 :: ::1 fe80::1 fec0::1 fd00::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 "
        "64:ff9b:1::1 2002:7f00:1:: 2001::1"
    )
    assert [text for text in f"{public} {other}".split() if is_public(ip_address(text))] == public.split()


@pytest.mark.parametrize(
    ("rule", "host", "effect"),
    [
        ("net:*", "127.0.0.1:80", "deny"),
        ("net:127.*", "127.0.0.1:80", "deny"),
        ("net:127.0.0.1*", "127.0.0.1:80", "deny"),
        ("net:*:80", "localhost:80", "deny"),
        ("net:127.0.0.1:81", "127.0.0.1:80", "deny"),
        ("net:127.0.0.1", "127.0.0.1:80", "allow"),
        ("net:127.0.0.1:*", "127.0.0.1:80", "allow"),
        ("net:0x7f.1:080", "127.0.0.1:80", "allow"),
        ("net:::1", "[::1]:80", "allow"),
        ("net:[0::1]:80", "[::1]:80", "allow"),
        ("net:*.Bücher.example.:443", "www.bücher.example", "allow"),
        ("net:*80*", "example.org:8080", "ask"),
    ],
)
def test_rules_are_spelled_as_hosts_are_and_only_a_literal_host_lifts_the_guard(rule, host, effect):
    assert Gate(Policy(allow=[rule])).judge_subject(net_subject(host)).effect == effect


@pytest.mark.parametrize(
    "rule", ["net:a b", "net:a.test:http", "net:a.test:", "net:me@a.test", "net:.a.test"]
)
def test_a_rule_that_no_host_can_match_is_refused(rule):
    with pytest.raises(ValueError, match="needs a host"):
        Policy(deny=[rule])


@pytest.mark.parametrize("limits", [{"max_bytes": 0}, {"max_bytes": "1"}, {"timeout": 0}, {"timeout": "-1m"}])
def test_a_bad_limit_is_refused(limits):
    with pytest.raises(InvalidInput, match="above zero"):
        fetch(**limits)
