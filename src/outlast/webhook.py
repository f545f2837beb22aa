"""Where notifications go, and how they are signed."""

import base64
import hashlib
import hmac
import html
import os
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal, Self, get_args
from urllib.parse import quote, urlsplit

from pydantic import ConfigDict, Field, SecretStr, field_validator, model_validator

from outlast.base.records import Duration, InputModel
from outlast.base.text import canonical, clip
from outlast.core.protocol.notifications import Event, Notice, Notification

_PREFIX = "whsec_"
_NEW_SECRET = f"Make one with: echo {_PREFIX}$(openssl rand -base64 32)"
_VARIABLES = {
    "url": "OUTLAST_WEBHOOK_URL",
    "secret": "OUTLAST_WEBHOOK_SECRET",
    "format": "OUTLAST_WEBHOOK_FORMAT",
    "console_url": "OUTLAST_CONSOLE_URL",
}


class Webhook(InputModel):
    """Where notifications go.

    Attributes:
        secret: Signs each body, as Standard Webhooks describes: `whsec_` and base64, or text.
            Slack's format needs none.
        console_url: Where the links lead.
        remind_before: How long before its expiry a request is mentioned again: at most half its life.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    url: SecretStr
    secret: SecretStr | None = None
    format: Literal["json", "slack"] = "json"
    console_url: str = "http://127.0.0.1:8420"
    events: tuple[Event, ...] = Field(default=get_args(Event), min_length=1)
    remind_before: Duration = timedelta(hours=1)

    @field_validator("url", "console_url")
    @classmethod
    def _is_http(cls, url: SecretStr | str) -> SecretStr | str:
        parts = urlsplit(url.get_secret_value() if isinstance(url, SecretStr) else url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username:
            raise ValueError("it must be an http or https URL with no user name in it")
        return url

    @model_validator(mode="after")
    def _can_sign(self) -> Self:
        if not self._keys() and self.format == "json":
            raise ValueError(f"a JSON webhook needs a secret to sign with ({_VARIABLES['secret']})")
        return self

    @classmethod
    def from_environment(cls) -> Self | None:
        given = {
            name: text
            for name, variable in _VARIABLES.items()
            if (text := os.environ.get(variable, "").strip())
        }
        return (
            cls.parse(given, "The webhook that the OUTLAST_WEBHOOK_ variables describe")
            if "url" in given
            else None
        )

    def secrets(self) -> list[str]:
        """The address is one too: whoever has Slack's can post."""
        given = [each.get_secret_value() for each in (self.url, self.secret) if each]
        return [each.removeprefix(_PREFIX) for each in given]

    def link(self, notice: Notice) -> str:
        page = f"inbox/{notice.request_id}" if notice.request_id else f"runs/{quote(notice.run_id, safe='')}"
        return f"{self.console_url.rstrip('/')}/#/{page}"

    def message(self, notification: Notification, now: datetime) -> tuple[dict[str, str], bytes]:
        """The headers and the body."""
        if self.format == "slack":
            # Escaped, and as plain text, so that no name can mention a channel or pose as a link.
            text = html.escape(clip(notification.sentence(), 2000), quote=False)
            link = {
                "type": "mrkdwn",
                "text": f"<{html.escape(notification.link, quote=False)}|Open in Outlast>",
            }
            blocks = [
                {"type": "section", "text": each} for each in ({"type": "plain_text", "text": text}, link)
            ]
            body = canonical({"text": text, "mrkdwn": False, "blocks": blocks}).encode()
        else:
            body = notification.model_dump_json().encode()
        stamp = str(int(now.timestamp()))
        headers = {
            "content-type": "application/json",
            "webhook-id": notification.id,
            "webhook-timestamp": stamp,
        }
        signed = f"{notification.id}.{stamp}.".encode() + body
        if signatures := [base64.b64encode(hmac.digest(key, signed, hashlib.sha256)) for key in self._keys()]:
            headers["webhook-signature"] = " ".join(f"v1,{each.decode()}" for each in signatures)
        return headers, body

    def _keys(self) -> list[bytes]:
        """A receiver's library takes text as the key when given bytes, and as base64 when given a string.

        The header is a list, of which one signature must match, so text signs both ways.
        """
        secret = self.secret.get_secret_value() if self.secret else ""
        if secret.startswith(("whsk_", "whpk_")):
            raise ValueError(f"the secret is an ed25519 key, and signing is by HMAC. {_NEW_SECRET}")
        decoded = b""
        with suppress(ValueError):
            decoded = base64.b64decode(secret.removeprefix(_PREFIX) + "==")
        if not secret.startswith(_PREFIX):
            return [key for key in (secret.encode(), decoded) if key]
        if not decoded:
            raise ValueError(f"the secret has no valid base64 after {_PREFIX}. {_NEW_SECRET}")
        return [decoded]
