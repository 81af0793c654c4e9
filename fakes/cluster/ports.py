"""Loopback ports that stay ours while the program that listens on one is down.

    with Port() as port:
        ...  # Start, kill and restart something on 127.0.0.1:{port.number}.

The numbers lie below the range that the kernel gives to outgoing connections and to port 0. Our
own processes keep out of each other's way by holding the UDP port of the same number.
"""

import random
import socket
from typing import Self

LOOPBACK = "127.0.0.1"
_NUMBERS = range(20_000, 32_000)


class Port:
    """With `closed`, nothing can listen on the port, so every connection to it is refused."""

    def __init__(self, *, closed: bool = False) -> None:
        for _ in _NUMBERS:
            # Not the shared generator: tests seed that.
            self.number = random.SystemRandom().choice(_NUMBERS)
            self._claim = socket.socket(type=socket.SOCK_DGRAM)
            self._stream = socket.socket()
            try:
                self._claim.bind((LOOPBACK, self.number))
                self._stream.bind((LOOPBACK, self.number))
            except OSError:
                self.release()
                continue
            if not closed:
                self._stream.close()
            self.address = f"{LOOPBACK}:{self.number}"
            return
        raise OSError(f"no free loopback port from {_NUMBERS.start} to {_NUMBERS.stop}")

    def release(self) -> None:
        self._stream.close()
        self._claim.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
