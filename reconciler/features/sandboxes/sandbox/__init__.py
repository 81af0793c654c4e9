"""The controller `sandboxes`: a BatchSandbox's pods, tasks, status, pause and release."""
