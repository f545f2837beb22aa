receivers:
  otlp:
    protocols:
      http:
        endpoint: 0.0.0.0:4318

# This only logs what arrives. Add your backend here and in the pipelines.
exporters:
  debug:

extensions:
  health_check:
    endpoint: 127.0.0.1:13133

service:
  extensions: [health_check]
  pipelines:
    traces: {receivers: [otlp], exporters: [debug]}
    metrics: {receivers: [otlp], exporters: [debug]}
    logs: {receivers: [otlp], exporters: [debug]}
