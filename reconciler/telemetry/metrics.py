"""The runtime's metrics. Where controller-runtime has a name we use it, so dashboards carry over.

No label here holds an object's name.
"""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_CONTROLLER = ("controller",)
_QUEUE = ("name", "controller")

RECONCILES = Counter(
    "controller_runtime_reconcile_total", "Reconciles by result", (*_CONTROLLER, "result")
)
ERRORS = Counter("controller_runtime_reconcile_errors_total", "Failed reconciles", _CONTROLLER)
TERMINAL_ERRORS = Counter(
    "controller_runtime_terminal_reconcile_errors_total", "Failures not retried", _CONTROLLER
)
PANICS = Counter("controller_runtime_reconcile_panics_total", "Unexpected exceptions", _CONTROLLER)
TIMEOUTS = Counter(
    "controller_runtime_reconcile_timeouts_total", "Reconciles past their deadline", _CONTROLLER
)
RECONCILE_TIME = Histogram(
    "controller_runtime_reconcile_time_seconds", "Time per reconcile", _CONTROLLER, buckets=SECONDS
)
ACTIVE_WORKERS = Gauge("controller_runtime_active_workers", "Reconciles running", _CONTROLLER)
MAX_WORKERS = Gauge("controller_runtime_max_concurrent_reconciles", "Workers", _CONTROLLER)

DEPTH = Gauge("workqueue_depth", "Keys that are due", (*_QUEUE, "priority"))
ADDS = Counter("workqueue_adds_total", "Keys that became due", _QUEUE)
RETRIES = Counter("workqueue_retries_total", "Keys queued again after a failure", _QUEUE)
QUEUE_TIME = Histogram(
    "workqueue_queue_duration_seconds", "Time from due to running", _QUEUE, buckets=SECONDS
)
WORK_TIME = Histogram("workqueue_work_duration_seconds", "Time per key", _QUEUE, buckets=SECONDS)
UNFINISHED = Gauge("workqueue_unfinished_work_seconds", "Summed age of running work", _QUEUE)
LONGEST = Gauge("workqueue_longest_running_processor_seconds", "Age of the oldest work", _QUEUE)

REQUESTS = Counter("rest_client_requests_total", "API server requests", ("code", "method", "host"))
REQUEST_TIME = Histogram(
    "rest_client_request_duration_seconds", "API server latency", ("verb", "host"), buckets=SECONDS
)
LEADER = Gauge("leader_election_master_status", "1 while we hold the Lease", ("name",))

BUILD = Gauge("reconciler_build_info", "Always 1", ("version", "python", "features"))
DRY_RUN = Gauge("reconciler_dry_run", "1 in a dry run")
LEADER_DIFFERS = Gauge(
    "reconciler_leader_differs", "1 while the leader's version, features or scope are not ours"
)
AWAITING_WRITES = Gauge(
    "reconciler_keys_awaiting_writes", "Keys waiting to see their own writes", _CONTROLLER
)
BLOCKED = Gauge(
    "reconciler_controller_blocked", "1 while a store or a rival stops a controller", _CONTROLLER
)
DAMPED = Counter(
    "reconciler_damped_reconciles_total",
    "Reconciles that held back a write which makes no progress",
    _CONTROLLER,
)
WATCH_UP = Gauge(
    "reconciler_watch_up", "1 while every stream of a resource is healthy", ("resource",)
)
WATCH_FAILURES = Counter(
    "reconciler_watch_failures_total", "Failed lists and watches", ("resource", "reason")
)
UNDECODABLE = Gauge("reconciler_undecodable_objects", "Objects we cannot read", ("resource",))
LOOP_LAG = Histogram(
    "reconciler_event_loop_lag_seconds",
    "How late a timer ran, because the event loop was busy or the process had no CPU",
    # With lag.py's sampling, none above 0.175 means that no stall lasted over 250 ms.
    buckets=sorted((*SECONDS, 0.175)),
)
EVENTS_DROPPED = Counter("reconciler_events_dropped_total", "Events that were not delivered")
LOGS_DROPPED = Counter("reconciler_log_lines_dropped_total", "Log lines that could not be written")
FINDINGS = Gauge(
    "reconciler_findings", "Findings of the latest plans", ("feature", "state", "reason")
)
