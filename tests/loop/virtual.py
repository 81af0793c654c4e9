"""A clock that jumps whenever every task waits."""

import asyncio
import functools
import random

import looptime


def on_virtual_time(test):
    """Runs an async test, or one example of a property test, on a loop of its own."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        random.seed(0)
        loop = looptime.patch_event_loop(asyncio.new_event_loop(), noop_cycles=0)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def clock():
    return asyncio.get_running_loop().time()


def remembered(controller):
    """How many queue entries, timers and backoffs it keeps. No user sees a leak of those."""
    return len(controller._queue) + len(controller._backoff)
