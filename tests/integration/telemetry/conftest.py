"""An OTLP/HTTP receiver on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

REQUESTS = {
    "traces": ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, signal = self.server, self.path.removeprefix("/v1/")
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if refused := signal in receiver.refuses:
            receiver.refused.append(signal)
        else:
            receiver.headers = self.headers
            receiver.got[signal].append(REQUESTS[signal].FromString(body))
        self.send_response(500 if refused else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.got, self.refuses, self.refused = {signal: [] for signal in REQUESTS}, set(), []

    @property
    def spans(self):
        resources = [each for request in self.got["traces"] for each in request.resource_spans]
        return [span for each in resources for scope in each.scope_spans for span in scope.spans]

    @property
    def records(self):
        resources = [each for request in self.got["logs"] for each in request.resource_logs]
        return [record for each in resources for scope in each.scope_logs for record in scope.log_records]

    @property
    def metrics(self):
        return {
            each.name: each for each in self.got["metrics"][-1].resource_metrics[0].scope_metrics[0].metrics
        }

    def attributes(self, item):
        return self.pairs(item, "attributes")

    @staticmethod
    def pairs(item, field="values"):
        return {
            each.key: getattr(each.value, each.value.WhichOneof("value")) for each in getattr(item, field)
        }

    def tree(self, parent=b""):
        """Names, each followed by the list of its children if it has any."""
        found = []
        for span in sorted(self.spans, key=lambda span: (span.start_time_unix_nano, span.name)):
            if span.parent_span_id == parent:
                found += [span.name, *filter(None, [self.tree(span.span_id)])]
        return found


@pytest.fixture(autouse=True)
def no_telemetry_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def receiver(monkeypatch, no_telemetry_settings):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()
