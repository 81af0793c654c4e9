# Prometheus rules. With the Prometheus Operator, put `groups` under a PrometheusRule's `spec`.
# They expect the scrape job to be called reconciler-metrics, after the Service.
groups:
  - name: reconciler
    rules:
      - alert: ReconcilerHasNoLeader
        expr: >-
          max by (namespace, name) (leader_election_master_status{job="reconciler-metrics"}) == 0
          or absent(reconciler_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so nothing is reconciled.
          description: Run `reconciler status`, and read /readyz on a replica.
      - alert: ReconcilerWorkIsStuck
        expr: >-
          workqueue_longest_running_processor_seconds{job="reconciler-metrics"} > 120
          or min_over_time(workqueue_depth{job="reconciler-metrics"}[10m]) > 0
          or reconciler_controller_blocked == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The controller {{ $labels.controller }} is not getting through its work.
          description: Run `reconciler status`, which names what blocks it.
      - alert: ReconcilerKeepsFailing
        expr: increase(controller_runtime_reconcile_errors_total{job="reconciler-metrics"}[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Reconciles of {{ $labels.controller }} keep failing.
          description: The leader's log has the cause, under "reconcile failed".
      - alert: ReconcilerWatchIsFailing
        expr: reconciler_watch_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The service cannot watch {{ $labels.resource }}.
          description: Run `reconciler check` to find a missing right or CRD.
      - alert: ReconcilerEventLoopStalls
        expr: >-
          increase(reconciler_event_loop_lag_seconds_count[10m])
          - ignoring (le) increase(reconciler_event_loop_lag_seconds_bucket{le="0.25"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The service keeps stalling for over 250 ms, which delays every feature.
          description: Look for CPU throttling on the pod. A stall of 8 s can cost it the Lease.
      - alert: ReconcilerWriteLoop
        expr: increase(reconciler_damped_reconciles_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Something keeps undoing the writes of the controller {{ $labels.controller }}.
          description: Run `reconciler status` and look for the reason WriteLoop.
      - alert: ReconcilerSandboxPoolIsExhausted
        expr: reconciler_sandbox_pool_held_pods >= (reconciler_sandbox_pool_max_pods > 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sandboxes hold every pod of the Pool {{ $labels.pool }}, so new ones get none.
          description: Raise its poolMax, or delete sandboxes that are no longer used.
      - alert: ReconcilerSandboxPoolIsFailing
        # A crashing pod is briefly not counted, each time that it starts.
        expr: max_over_time(reconciler_sandbox_pool_failing_pods[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pods of the Pool {{ $labels.pool }} cannot start.
          description: Run `reconciler status --feature sandboxes`, which names a pod and the cause.
      - alert: ReconcilerRollIsPaused
        expr: reconciler_findings{feature="hetzner", reason="RollPaused"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A NodePool's roll has paused itself, because its new nodes fail.
          description: Run `reconciler status --feature hetzner` for the last failure.
      - alert: ReconcilerRollIsStalled
        expr: reconciler_hetzner_pool_stalled == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The NodePool {{ $labels.pool }} cannot go on until somebody acts.
          description: Run `reconciler status nodepool/{{ $labels.pool }}` for the cause and the advice.
      - alert: ReconcilerNodeIsDown
        expr: reconciler_hetzner_pool_unhealthy_nodes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The NodePool {{ $labels.pool }} has a node that is not Ready.
          description: Run `reconciler status nodepool/{{ $labels.pool }}` to see why it is not replaced.
      - alert: ReconcilerPodsArePending
        expr: reconciler_findings{feature="hetzner", reason="PodsPending"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods are unschedulable that one more node of a NodePool could run.
          description: Run `reconciler status --feature hetzner`, which names the pool and the pods.
      - alert: ReconcilerHetznerTokenIsRefused
        # Longer than a poll, since an idle service may ask no more often.
        expr: increase(reconciler_hetzner_requests_total{code=~"401|403"}[12m]) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Hetzner refuses the service's token, or a request that it may not make.
          description: Run `reconciler status --feature hetzner` for the answer, and check the token's Secret.
      - alert: ReconcilerHetznerAllowanceIsLow
        expr: reconciler_hetzner_rate_limit_remaining < 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The Hetzner project has few API requests left.
          description: The allowance is shared with the cloud controller manager and the CSI driver.
