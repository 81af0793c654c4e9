"""The one way out for a node, whatever wants it gone. Nothing here launches a server.

1. Account for what is on it: `verdicts`, which asks `places` and `guards`.
2. Wait for its turn: `holds`, `canary` and `pacing`. `orders` tells who need not wait.
3. Drain it, and delete its server on one of the `proofs`.
4. See its workloads recover: `health`. `failures` and `revert` deal with those that do not.

`survey` reads what they need into a `snapshot`. Each stage returns an `Outcome`.
"""
