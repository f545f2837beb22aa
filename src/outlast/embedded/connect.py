"""Clients for the server that Temporal's own settings name, or else for the embedded one."""

import asyncio
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from outlast.embedded.errors import TemporalUnavailable
from outlast.embedded.lease import access, lease, server

# Temporal's SDK is slow to import, and a command that finds no server needs none of it.
if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.envconfig import ClientConnectConfig

_CONNECT_SECONDS = 10
_GLANCE_SECONDS = 2


@asynccontextmanager
async def temporal_client(*, keep: bool = False) -> AsyncIterator["Client"]:
    """A client for the configured server, or else the embedded one, which starts if it must.

    The embedded server stops when its last user leaves. After `keep=True` it stays until `down()`.
    """
    if config := _configured():
        yield await _connect_configured(config)
        return
    # One thread takes and returns the lease, in that order, even when this task is cancelled in between.
    thread, stack = ThreadPoolExecutor(1, "outlast-lease"), ExitStack()
    try:
        info = await asyncio.wrap_future(thread.submit(lambda: stack.enter_context(lease(keep=keep))))
        advice = "Run `outlast down`, then try again."
        yield await _connect({"target_host": info.address}, _CONNECT_SECONDS, advice, embedded=True)
    finally:
        returned = thread.submit(stack.close)
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(returned))


async def running_client() -> "Client | None":
    """A client for the configured or embedded server if it answers promptly. This never starts one."""
    if (config := _configured() if _may_be_configured() else None) is None:
        if (info := server()) is None or not access().has_key:
            return None
        config = {"target_host": info.address}
    try:
        return await _connect(config, _GLANCE_SECONDS)
    except TemporalUnavailable:
        return None


def set_open(client: "Client", wanted: bool) -> bool:
    """Open the embedded server to plain Temporal clients, or close it. False if the client has another."""
    if ours := is_embedded(client.service_client.config.target_host):
        access().set_open(wanted)
    return ours


def is_embedded(address: str) -> bool:
    """Whether this data folder's server is there. The settings may name it too, for `temporal` commands."""
    host, _, port = address.rpartition(":")
    info = server() if host in ("127.0.0.1", "localhost") else None
    return info is not None and info.address.endswith(f":{port}") and access().has_key


def _conversion(embedded: bool) -> dict[str, Any]:
    if embedded:
        from outlast.embedded.encryption import client_options

        return client_options(access())
    from outlast.embedded.converter import data_converter

    return {"data_converter": data_converter()}


def _may_be_configured() -> bool:
    """False only when there is no variable, and no file where Temporal looks for one on any system."""
    given = {name: value for name, value in os.environ.items() if name.startswith("TEMPORAL_")}
    if given:
        return given != {"TEMPORAL_CONFIG_FILE": os.devnull}
    folders = (os.environ.get("XDG_CONFIG_HOME", "~/.config"), "~/.config", "~/Library/Application Support")
    return any(os.path.lexists(os.path.expanduser(f"{each}/temporalio/temporal.toml")) for each in folders)  # noqa: PTH111


def _configured() -> "ClientConnectConfig | None":
    from temporalio.envconfig import ClientConfig

    try:
        config = ClientConfig.load_client_connect_config()
    except (RuntimeError, OSError, ValueError) as error:
        raise TemporalUnavailable(
            f"Cannot read Temporal's settings: {error}. Check the TEMPORAL_* variables and temporal.toml."
        ) from error
    if config.get("target_host"):
        return config
    if config.get("api_key") or config.get("tls") or config.get("namespace") not in (None, "", "default"):
        raise TemporalUnavailable(
            "Temporal's settings give a namespace, API key or TLS, but no address. "
            "Set TEMPORAL_ADDRESS, or unset them to use the embedded server."
        )
    return None


async def _connect_configured(config: "ClientConnectConfig") -> "Client":
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
    from temporalio.service import RPCError, RPCStatusCode

    advice = "Check the server and your TEMPORAL_* settings, or unset them to use the embedded server."
    client = await _connect(config, _CONNECT_SECONDS, advice)
    try:
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
    except RPCError as error:
        # Credentials that may run workflows are not always allowed to describe their namespace.
        if error.status in (RPCStatusCode.NOT_FOUND, RPCStatusCode.UNAUTHENTICATED):
            raise TemporalUnavailable(
                f'Cannot use namespace "{client.namespace}" at {config["target_host"]}: {error}\n{advice}'
            ) from error
    return client


async def _connect(
    config: "ClientConnectConfig", seconds: float, advice: str = "", *, embedded: bool = False
) -> "Client":
    from temporalio.client import Client

    options: dict[str, Any] = {**config, **_conversion(embedded or is_embedded(config["target_host"]))}
    try:
        async with asyncio.timeout(seconds):
            return await Client.connect(**options)
    except (RuntimeError, ValueError, TimeoutError) as error:
        cause = str(error) or f"no answer in {seconds} s"
        if "refused" in cause:
            cause = "the connection was refused"
        raise TemporalUnavailable(
            f"Cannot reach Temporal at {config['target_host']}: {cause}. {advice}"
        ) from error
