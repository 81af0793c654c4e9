"""Logs, metrics, traces and the HTTP endpoints."""

import sys

# structlog imports rich if it can, for a traceback style that we do not use. That is a tenth of
# the service's start-up, so hide it for that one import.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import structlog  # noqa: F401
    finally:
        del sys.modules["rich"]
