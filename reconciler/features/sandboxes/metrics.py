from prometheus_client import Counter, Histogram

from reconciler.telemetry.metrics import SECONDS

PODS = Counter("reconciler_sandbox_pods_total", "Pool pods by what we did with them", ("action",))
EXECUTOR_CALLS = Counter(
    "reconciler_sandbox_executor_calls_total", "Calls to task executors", ("result",)
)
DELIVERY = Histogram(
    "reconciler_sandbox_delivery_seconds",
    "Time from a sandbox's creation to its first endpoint",
    ("source",),
    buckets=(*SECONDS, 120, 300),
)

for _source in ("pool", "template"):
    DELIVERY.labels(_source)
for _action in ("created", "allocated", "restarted", "deleted"):
    PODS.labels(_action)
for _result in ("ok", "error"):
    EXECUTOR_CALLS.labels(_result)
