import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from reconciler.features.hetzner.drift.checks import REASONS
from reconciler.kube.objects import Key
from reconciler.kube.selectors import is_label_value
from reconciler.loop.rival import rival_lease
from reconciler.settings import (
    Secret,
    Settings,
    boolean,
    choice,
    duration,
    list_of,
    setting,
    settings_class,
)

KARPENTER_LEASES = "*karpenter*"


def _cluster_name(text: str) -> str:
    if not is_label_value(text):
        raise ValueError("a label value: at most 63 letters, digits, '-', '_' and '.'")
    return text


def _endpoint(text: str) -> str:
    url = urlsplit(text := text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.query:
        raise ValueError("a URL such as https://api.hetzner.cloud/v1")
    return text


def _reason(text: str) -> str:
    by_word = {reason.lower(): reason for reason in REASONS}
    if text.lower() not in by_word:
        raise ValueError(f"one of {', '.join(REASONS)}")
    return by_word[text.lower()]


def _rivals(text: str) -> tuple[Key, ...]:
    return (lease,) if (lease := rival_lease(text)) else ()


def _lease(text: str) -> Key:
    if (lease := rival_lease(text)) is None:
        raise ValueError("namespace/name of a Lease")
    return lease


@settings_class
class HetznerSettings(Settings):
    mode: str = setting("RECONCILER_HETZNER", choice("companion", "standalone"))
    token: Secret | None = setting("HCLOUD_TOKEN", Secret, secret=True)
    token_file: Path | None = setting("HCLOUD_TOKEN_FILE", Path)
    cluster_name: str = setting("CLUSTER_NAME", _cluster_name, "")
    endpoint: str = setting("HCLOUD_ENDPOINT", _endpoint, "https://api.hetzner.cloud/v1")
    poll: float = setting("RECONCILER_HETZNER_POLL", duration, "5m")
    skip_checks: tuple[str, ...] = setting("RECONCILER_HETZNER_SKIP_CHECKS", list_of(_reason), "")
    catalogue_period: float = setting("RECONCILER_HETZNER_CATALOGUE_PERIOD", duration, "1h")
    type_check_age: float = setting("RECONCILER_HETZNER_TYPE_CHECK_AGE", duration, "1h")

    rivals: tuple[Key, ...] | None = setting("RECONCILER_HETZNER_RIVAL_LEASE", _rivals)
    ignored_leases: tuple[Key, ...] = setting(
        "RECONCILER_HETZNER_IGNORE_LEASES", list_of(_lease), ""
    )
    launch_timeout: float = setting("RECONCILER_HETZNER_LAUNCH_TIMEOUT", duration, "5m")
    launch_retry: float = setting("RECONCILER_HETZNER_LAUNCH_RETRY", duration, "1m")
    action_poll: float = setting("RECONCILER_HETZNER_ACTION_POLL", duration, "10s")
    sold_out_period: float = setting("RECONCILER_HETZNER_SOLD_OUT_PERIOD", duration, "5m")
    registration_timeout: float = setting(
        "RECONCILER_HETZNER_REGISTRATION_TIMEOUT", duration, "15m"
    )
    # Longer than the two above together, so that a slow boot is not taken for a failed one.
    replacement_timeout: float = setting("RECONCILER_HETZNER_REPLACEMENT_TIMEOUT", duration, "20m")
    pool_backoff: float = setting("RECONCILER_HETZNER_POOL_BACKOFF", duration, "10m")
    # Pods that were being bound as the taint landed have this long to show up.
    shortest_drain: float = setting("RECONCILER_HETZNER_SHORTEST_DRAIN", duration, "5s")
    stuck_pod_age: float = setting("RECONCILER_HETZNER_STUCK_POD_AGE", duration, "1m")
    job_wait: float = setting("RECONCILER_HETZNER_JOB_WAIT", duration, "1h")
    orphan_age: float = setting("RECONCILER_HETZNER_ORPHAN_AGE", duration, "15m")
    delete_orphans: bool = setting("RECONCILER_HETZNER_DELETE_ORPHANS", boolean, "false")

    @property
    def standalone(self) -> bool:
        return self.mode == "standalone"

    @property
    def has_token(self) -> bool:
        """A command that borrows a Deployment's settings gets the path, but not the file."""
        return bool(self.token or (self.token_file and os.access(self.token_file, os.R_OK)))

    def read_token(self) -> str:
        """Read for each request, so that a rotated Secret needs no restart."""
        if self.token:
            return self.token.value
        return self.token_file.read_text("utf-8-sig") if self.token_file else ""

    def problems(self, *, serving: bool) -> Iterator[str]:
        if serving and not self.has_token:
            if self.token_file:
                yield f"HCLOUD_TOKEN_FILE={str(self.token_file)!r}: expected a readable file"
            else:
                yield "HCLOUD_TOKEN: required, or HCLOUD_TOKEN_FILE; expected a Hetzner API token"
        if (serving or self.has_token) and not self.cluster_name:
            yield "CLUSTER_NAME: required; expected the karpenter.sh/cluster label of the servers"
        if serving and self.standalone and self.rivals is None:
            yield (
                "RECONCILER_HETZNER_RIVAL_LEASE: required in standalone mode; "
                "expected namespace/name of Karpenter's Lease, or none"
            )
