import re

from reconciler.kube.objects import Key
from reconciler.loop.rival import rival_lease
from reconciler.settings import (
    Settings,
    boolean,
    duration,
    list_of,
    namespace_name,
    object_name,
    setting,
    settings_class,
)

UPSTREAM_LEASE = "2fa1c467.opensandbox.io"
REGISTRY = "RECONCILER_SANDBOXES_SNAPSHOT_REGISTRY"


def _registry(text: str) -> str:
    host, path = r"[A-Za-z0-9][-A-Za-z0-9.]*(:[0-9]+)?", r"(/[a-z0-9][-a-z0-9._]*)*"
    if not re.fullmatch(host + path, text := text.strip().rstrip("/")):
        raise ValueError("a host and optional path with no scheme, such as registry.example/snaps")
    return text


def _image(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-\w.:/@]*", text.strip(), re.ASCII):
        raise ValueError("an image reference, such as opensandbox/image-committer:v0.1.1")
    return text.strip()


def _absolute_path(text: str) -> str:
    if not text.startswith("/"):
        raise ValueError("an absolute path")
    return text


@settings_class
class SandboxSettings(Settings):
    namespaces: tuple[str, ...] = setting(
        "RECONCILER_SANDBOXES_NAMESPACES", list_of(namespace_name), ""
    )
    rival_lease: Key | None = setting(
        "RECONCILER_SANDBOXES_RIVAL_LEASE", rival_lease, f"*/{UPSTREAM_LEASE}"
    )
    task_poll: float = setting("RECONCILER_SANDBOXES_TASK_POLL", duration, "3s")
    task_stop_timeout: float = setting("RECONCILER_SANDBOXES_TASK_STOP_TIMEOUT", duration, "30s")
    condition_retry: float = setting("RECONCILER_SANDBOXES_CONDITION_RETRY", duration, "10m")
    start_timeout: float = setting("RECONCILER_SANDBOXES_START_TIMEOUT", duration, "5m")
    ownerless_timeout: float = setting("RECONCILER_SANDBOXES_OWNERLESS_TIMEOUT", duration, "1h")
    registry: str | None = setting(REGISTRY, _registry)
    registry_insecure: bool = setting(f"{REGISTRY}_INSECURE", boolean, "false")
    push_secret: str | None = setting("RECONCILER_SANDBOXES_SNAPSHOT_PUSH_SECRET", object_name)
    resume_pull_secret: str | None = setting("RECONCILER_SANDBOXES_RESUME_PULL_SECRET", object_name)
    committer_image: str = setting(
        "RECONCILER_SANDBOXES_COMMITTER_IMAGE", _image, "opensandbox/image-committer:v0.1.1"
    )
    committer_pull_secret: str | None = setting(
        "RECONCILER_SANDBOXES_COMMITTER_PULL_SECRET", object_name
    )
    containerd_socket: str = setting(
        "RECONCILER_SANDBOXES_CONTAINERD_SOCKET",
        _absolute_path,
        "/var/run/containerd/containerd.sock",
    )
    commit_timeout: float = setting("RECONCILER_SANDBOXES_COMMIT_TIMEOUT", duration, "10m")
