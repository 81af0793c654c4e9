"""Counts work in lines of Python run, which neither the machine's speed nor its load changes.

Work inside one call into C is not seen. The `isolation` benchmark times the whole.
"""

import sys

STALL = 1_000_000
"""So many lines in one stretch hold up the event loop for a tenth of a second or more."""


class LineCounter:
    def __init__(self):
        self.lines = 0

    def __enter__(self):
        self._before = sys.gettrace()
        sys.settrace(self._count)
        return self

    def __exit__(self, *_):
        sys.settrace(self._before)

    def _count(self, _frame, event, _arg):
        self.lines += event == "line"
        return self._count
