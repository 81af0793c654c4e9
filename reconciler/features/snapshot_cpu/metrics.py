from prometheus_client import Counter

_REFUSALS = Counter(
    "reconciler_snapshot_cpu_refusals_total",
    "Incompatible pods that were reported, and requests that the webhook refused",
    ("operation", "reason"),
)
REFUSALS = {
    operation: _REFUSALS.labels(operation, "snapshot_cpu_class_mismatch")
    for operation in ("report", "create", "bind", "wake")
}
