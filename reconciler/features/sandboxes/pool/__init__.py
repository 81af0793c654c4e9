"""The controller `sandbox-pools`: creates, rolls and deletes a Pool's pods."""
