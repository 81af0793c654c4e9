from prometheus_client import Counter

PODS = Counter("reconciler_sandbox_pods_total", "Pool pods by what we did with them", ("action",))
EXECUTOR_CALLS = Counter(
    "reconciler_sandbox_executor_calls_total", "Calls to task executors", ("result",)
)

for _action in ("created", "allocated", "restarted", "deleted"):
    PODS.labels(_action)
for _result in ("ok", "error"):
    EXECUTOR_CALLS.labels(_result)
