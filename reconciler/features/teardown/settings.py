from pathlib import Path

from reconciler.settings import Settings, duration, setting, settings_class

BUNDLE = "RECONCILER_TEARDOWN_BUNDLE"


@settings_class
class TeardownSettings(Settings):
    bundle: Path | None = setting(BUNDLE, Path)
    retry: float = setting("RECONCILER_TEARDOWN_RETRY", duration, "10s")
    # About as often as a kubelet refreshes a mounted ConfigMap.
    bundle_poll: float = setting("RECONCILER_TEARDOWN_BUNDLE_POLL", duration, "1m")
