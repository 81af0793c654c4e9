from tests.wire import wire

__all__ = ["wire"]
