"""What is hidden, and what must come through whole."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast.base.redaction import Redactor, in_environment, is_distinctive

PLAIN = Redactor()


@pytest.mark.parametrize(
    "marked",
    [
        "503 for url 'https://api.example.com/v1?key=«abc123»'",
        "See https://example.com/?q=a&api_key=«swordfish».",
        "/v1?a=1&amp;access_token=«a.b-c%2F»&page=2",
        r'"https:\/\/ada:«hunter2»@example.com\/?a=1\u0026client_secret=«s3»"',
        "postgresql://ada:«p@ss:w0rd»@db.example.com:5432/shop",
        "amqp://ada:«%40swordfish»@example.com",
        "redis://:«swordfish»@example.com",
        "https://«ghp_0123456789abcdefABCDEF»@example.com/a.git",
        "İé\nAuthorization: Bearer «abc.def»\r\nAccept: */*",
        "curl -H 'authorization: Basic «YWRhOnB3==»' example.com",
        "{'Authorization': 'Bearer «swordfish»', 'Accept': 'a'}",
        r"{\"Proxy-Authorization\":\"SSWS «00ab12cd»\"}",
        "[(b'x-api-key', b'«sk-ab12cd34»'), (b'host', b'example.com')]",
        'Authorization: Digest «username="ada", response="6629fae4"»',
        "Authorization: AWS4-HMAC-SHA256 «Credential=AKIA/2026, SignedHeaders=host, Signature=fe5f»",
        "Authorization: «0123456789abcdef»",
        "X-API-Key: «swordfish»",
        '{"X-Auth-Token": ["«swordfish»"]}',
        "Cookie: «session=abc; theme=dark»\nHost: example.com",
        '{"set-cookie": "«id=a3fWa; Path=/»; Secure"}',
        "Illegal header value b'Bearer «sk-0123456789abcdef»\\n'",
    ],
)
def test_a_credential_in_an_address_or_header_is_hidden(marked):
    before, _, rest = marked.partition("«")
    wanted = before + "".join("[hidden]" + part.partition("»")[2] for part in rest.split("«"))
    text = marked.replace("«", "").replace("»", "")
    assert (PLAIN.result(text), PLAIN.error(text), PLAIN.error(wanted)) == (wanted,) * 3


@pytest.mark.parametrize(
    "text",
    [
        "password = get_password()",
        'headers={"Authorization": f"Bearer {token}"}',
        '{"Authorization": "Bearer " + token, "x-api-key": key2, "Cookie": f"id={sid}"}',
        '{"Authorization": "Bearer %s" % token}',
        "{ Authorization: `Bearer ${token}`, apiKey: process.env.KEY }",
        "def get(authorization: OAuth2Client, cookie: str=None, apikey: Optional[str] = None):",
        "names = ['ASAuthorization', 'ASAuthorizationAppleIDButton']",
        'allowed = ["Authorization", "x-api-key", "content-type"]',
        "curl -H 'Authorization: Bearer $TOKEN' -H 'x-api-key: <key>' -H 'api-key: YOUR_API_KEY'",
        "Authorization: Bearer tokens are sent with each call. Authorization: required",
        "https://example.com/?key=${KEY}&token={token}&api_key=%s&secret=$SECRET&password=",
        "https://example.com/?page_token=Ab12Cd34&nextToken=Ab12Cd34&sort_key=a1b2c3&monkey=abc123",
        "postgres://${USER}:${PASSWORD}@db postgres://postgres:postgres@db https://user:password@host",
        "ssh://git@example.com https://example.com:8080/@ada http://example.com:80,ada@example.com",
        "[hidden] { display: none }",
    ],
)
def test_source_code_placeholders_and_paging_are_left_alone(text):
    assert (PLAIN.result(text), PLAIN.error(text)) == (text, text)


def test_a_signed_link_and_a_doubtful_value_are_hidden_only_in_errors():
    link = "https://example.com/a?key=name&X-Amz-Signature=0f1e2d3c"
    assert PLAIN.result(link) == link
    assert PLAIN.error(link) == "https://example.com/a?key=[hidden]&X-Amz-Signature=[hidden]"


def test_only_variables_that_hold_a_distinctive_secret_count():
    ordinary = {
        "KEYBOARD": "us-international",
        "TOKENIZERS_PARALLELISM": "false",
        "SSH_AUTH_SOCK": "/tmp/ssh-1/agent.2",
        "API_KEY": "x",
        "POSTGRES_PASSWORD": "postgres",
        "SORT_KEY": "created_at",
        "PWD": "/home/ada/project1",
        "GOOGLE_APPLICATION_CREDENTIALS": "/etc/keys/shop.json",
        "TOKEN_URL": "https://example.com/oauth2",
    }
    secret = {
        "SHOP_API_KEY": "sk-12345",
        "PGPASSWORD": "correct-horse",
        "SECRET_KEY_BASE": "0f1e2d3c4b",
        "AWS_SECRET_ACCESS_KEY": "/JalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        "SLACK_WEBHOOK_URL": "https://example.com/T0/B0",
    }
    inside = {
        "DATABASE_URL": "postgres://ada:p%40ssw0rd@db/shop",
        "OTEL_EXPORTER_OTLP_HEADERS": "team=blue-and-green,authorization=Bearer%20t0ken-value",
    }
    found = set(filter(is_distinctive, in_environment(ordinary | secret | inside)))
    assert found == {*secret.values(), "p%40ssw0rd", "p@ssw0rd", "t0ken-value"}


def test_a_known_value_that_overlaps_a_credential_leaves_no_part_of_either():
    assert Redactor(["ab12&cd34"]).result("?token=00ab12&cd34 end") == "?token=[hidden] end"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text("ab?&=:/@\"'\\ \né", max_size=20), st.text('XY9"/\\é&', min_size=8, max_size=12), st.data())
def test_no_cut_or_encoding_shows_any_of_a_known_value(around, secret, data):
    redactor, text = Redactor([f"X{secret}"]), f"{around}X{secret}{around}"
    cut = data.draw(st.integers(0, len(text)))
    shown = redactor.part("", text[:cut], text[cut:]) + redactor.part(text[:cut], text[cut:], "")
    assert not set("XY") & set(shown + redactor.result(json.dumps(text)))


@pytest.mark.parametrize(
    "unit", ["://", "://a:", "?a", "?key=", "cookie:a=", "authorization:", "bearer ", "@"]
)
def test_a_long_run_of_near_misses_is_read_to_its_end(unit):
    text = unit * (500_000 // len(unit)) + "\n\n?key=abc123"
    assert PLAIN.result(text).endswith("\n?key=[hidden]")
