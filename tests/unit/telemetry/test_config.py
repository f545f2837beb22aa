import subprocess
import sys

import pytest

from outlast import OutlastPlugin
from outlast.base.errors import InvalidInput
from outlast.telemetry.config import routes

HTTP, URL = "http/protobuf", "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SERVICE_NAME": "shop"}, {}),
        ({"EXPORTER_OTLP_ENDPOINT": URL}, {"traces": HTTP, "metrics": HTTP, "logs": HTTP}),
        ({"EXPORTER_OTLP_ENDPOINT": URL, "SDK_DISABLED": "TRUE"}, {}),
        ({"EXPORTER_OTLP_ENDPOINT": URL, "LOGS_EXPORTER": "none"}, {"traces": HTTP, "metrics": HTTP}),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": URL}, {"traces": HTTP}),
        ({"METRICS_EXPORTER": "console, otlp"}, {"metrics": HTTP}),
    ],
)
def test_the_standard_variables_choose_the_signals(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert routes() == expected


def test_a_protocol_that_cannot_be_spoken_says_what_to_do(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(InvalidInput, match="http/protobuf or grpc"):
        OutlastPlugin()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc", None)
    with pytest.raises(InvalidInput, match="pip install opentelemetry-exporter-otlp-proto-grpc"):
        OutlastPlugin()


def test_nothing_is_imported_until_the_application_sets_a_provider():
    program = """
import asyncio, sys
from outlast import OutlastPlugin, Store
from outlast.telemetry import Telemetry, config

async def main():
    async with Telemetry(Store()).running():
        assert "opentelemetry" not in sys.modules

asyncio.run(main())
from opentelemetry import logs, metrics, trace
from opentelemetry.sdk.trace import TracerProvider
assert config.routes() == {}
trace.set_tracer_provider(TracerProvider())
assert config.routes() == {"traces": "application"}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
