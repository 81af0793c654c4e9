# A configuration for the OpenTelemetry Collector (contrib). Point the service at it with
#   OTEL_EXPORTER_OTLP_ENDPOINT=http://<its Service>:4318
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}

processors:
  # Most reconciles find nothing to do. Keep those that failed or called out, and a sample.
  tail_sampling:
    decision_wait: 15s
    policies:
      - {name: failed, type: status_code, status_code: {status_codes: [ERROR]}}
      - {name: called-out, type: span_count, span_count: {min_spans: 2}}
      - {name: sample, type: probabilistic, probabilistic: {sampling_percentage: 1}}
  batch: {}

exporters:
  # Replace it with the exporter for your tracing backend.
  debug: {}

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [tail_sampling, batch]
      exporters: [debug]
