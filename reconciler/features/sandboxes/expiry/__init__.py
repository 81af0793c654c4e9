"""The controller `sandbox-expiry`. It stands alone so that no backoff elsewhere delays it."""
