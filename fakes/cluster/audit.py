"""What the API server was asked, and by whom, read from its audit log.

    mark = plane.audit.mark()
    ...
    assert plane.audit.since(mark, user=service.user, writes=True) == []

The server logs a request before it acts on it, so whatever has had an effect is in the log: there
is nothing to flush. The control plane's own requests and the reads of `Kube` are left out.
"""

import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import attrs

HARNESS_USER = "harness"
CONTROLLERS_USER = "control-plane"
WRITES = frozenset({"create", "update", "patch", "delete", "deletecollection"})

POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "rules": [
        {"level": "None", "users": ["system:apiserver", CONTROLLERS_USER]},
        {"level": "Metadata", "users": [HARNESS_USER], "verbs": sorted(WRITES)},
        {"level": "None", "users": [HARNESS_USER]},
        {"level": "Metadata"},
    ],
}

# Bounded, because the answer may depend on a webhook in the very event loop that we block.
_ANSWER_WAIT = 5.0


@attrs.frozen
class Entry:
    verb: str
    resource: str  # The plural, such as "pods"; empty for a path such as /version.
    subresource: str
    namespace: str
    name: str
    code: int  # 0 if it has not been answered.
    user: str
    user_agent: str = attrs.field(repr=False)
    dry_run: bool = attrs.field(repr=False)
    authorized: bool = attrs.field(repr=False)  # By RBAC; admission may still answer 403.
    uri: str = attrs.field(repr=False)
    received: datetime = attrs.field(repr=False)


def _entry(event: dict[str, Any]) -> Entry:
    target = event.get("objectRef", {})
    return Entry(
        verb=event["verb"],
        resource=target.get("resource", ""),
        subresource=target.get("subresource", ""),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        user=event["user"].get("username", ""),
        user_agent=event.get("userAgent", ""),
        dry_run="dryRun" in parse_qs(urlsplit(event["requestURI"]).query),
        authorized=event.get("annotations", {}).get("authorization.k8s.io/decision") == "allow",
        uri=event["requestURI"],
        received=datetime.fromisoformat(event["requestReceivedTimestamp"]),
    )


class Audit:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()
        self._abandoned = 0

    def mark(self) -> int:
        """This moment, to pass to `since`."""
        return self.path.stat().st_size

    def abandon_unanswered(self) -> None:
        """The server was killed, so what it was working on will never be answered."""
        with self.path.open("ab") as log:
            log.write(b"\n")  # It may have died in the middle of a line.
        self._abandoned = self.mark()

    def since(self, mark: int = 0, *, user: str | None = None, writes: bool = False) -> list[Entry]:
        """The requests that arrived after `mark`, in order, once those in flight are answered."""
        wanted: dict[str, Entry] = {}
        in_flight: set[str] = set()
        end = self.mark()
        deadline = time.monotonic() + _ANSWER_WAIT
        with self.path.open("rb") as log:
            log.seek(mark)
            while log.tell() < end or (in_flight and time.monotonic() < deadline):
                start, line = log.tell(), log.readline()
                if not line.endswith(b"\n"):
                    log.seek(start)
                    time.sleep(0.005)
                    continue
                try:
                    event = json.loads(line)
                except ValueError:
                    continue  # Cut by a kill, or by a mark taken while it was being written.
                request = event["auditID"]
                if request in wanted:
                    wanted[request] = _entry(event)
                    in_flight.discard(request)
                elif event["stage"] == "RequestReceived" and start < end:
                    entry = _entry(event)
                    if user in (None, entry.user) and (entry.verb in WRITES or not writes):
                        wanted[request] = entry
                        if start >= self._abandoned:
                            in_flight.add(request)
        return list(wanted.values())
