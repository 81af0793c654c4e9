"""Pure copies of two of Kubernetes' rules: where a pod can run, and whether it may be evicted.

    fit = Fit(usable_nodes, other_nodes, pods, daemon_sets, storage, outlines)  # Once for a pass.
    new = imagine(old, labels={"topology.kubernetes.io/zone": "nbg1"}, taints=template_taints)
    move = fit.check(old, new)                 # For a scale-down, fit.check(old).
    if move.stranded:
        print(move.stranded[0].message)
    else:
        fit.reserve(move)                      # Later checks find that room taken.

    if refusal := DisruptionBudgets(pdbs).refusal(pod):
        print(refusal.message)

tests/e2e/hetzner/scheduling compares them with kube-scheduler and the API server.
"""
