"""What a sandbox's tasks run, their results, and the calls to the executors in its pods."""
