"""`python -m fakes.newest_python ARGUMENTS` runs the newest Python, fetched on first use."""

import os
import sys

from fakes.cluster.binaries import program

if __name__ == "__main__":
    python = program("python")
    os.execv(python, [python, *sys.argv[1:]])
