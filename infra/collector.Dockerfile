# The collector's own image has no program that could run a health check.
FROM otel/opentelemetry-collector:0.149.0
COPY --from=busybox:1.37.0-musl /bin/busybox /busybox
