"""The webhook's serving certificate, which follows the files that it is mounted as."""

import asyncio
import ssl
from pathlib import Path

from reconciler.telemetry.logs import log

# Polled: a mounted Secret changes by a swap of symlinks, which file watches miss.
_POLL_SECONDS = 2


class Certificate:
    """Raises `OSError` unless the directory holds a usable pair."""

    def __init__(self, directory: Path) -> None:
        self._files = (directory / "tls.crt", directory / "tls.key")
        self._contents = self._read()
        self.context = self._current = self._load()
        # Loading a half-written pair into the listening context would ruin it, so each handshake
        # moves to the last context that loaded whole.
        self.context.sni_callback = self._choose

    def _read(self) -> list[bytes]:
        return [file.read_bytes() for file in self._files]

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # An encrypted key must fail, not prompt.
        context.load_cert_chain(*self._files, password=b"")
        return context

    def _choose(
        self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object
    ) -> None:
        connection.context = self._current

    async def follow(self) -> None:
        problem = None
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if (contents := self._read()) != self._contents:
                    self._current, self._contents = self._load(), contents
                    log.info("reloaded the webhook certificate")
                problem = None
            except OSError as error:
                if problem != (problem := str(error)):
                    log.warning("keeping the old webhook certificate", error=problem)
