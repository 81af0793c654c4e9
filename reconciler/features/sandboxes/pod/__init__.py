"""The controller `sandbox-pods`. It stands alone so that no mark delays a delivery."""
