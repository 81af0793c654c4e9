"""`reconciler plan`. `command.py` has the order of its steps."""
