"""HTTP calls to a vLLM server, each on its own thread, so that whoever waits for one can be stopped."""

import contextlib
import http.client
import json
import os
import socket
import threading
import time
from collections.abc import Collection, Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any
from urllib.parse import urlsplit

from common.errors import BadInput

KEY_VARIABLE = "VLLM_API_KEY"
_TICK_SECONDS = 0.1
_SILENCE_SECONDS = 10  # a slow answer is waited for as long as the server says this often that it is well
_REPLY_SECONDS = 30

Waiting = Generator[list[Any], None, Any]  # yields empty lists until it has a result


class Away(Exception):
    """The server did not answer, or is on its way down or up."""


class Refused(Exception):
    def __init__(self, path: str, status: int, message: str) -> None:
        super().__init__(f"{path} answered {status}: {message}")
        self.path, self.status = path, status


class Call(Future[Any]):
    """A GET, or with a body a POST. Its result is the answer's JSON, or None if it is not JSON."""

    def __init__(self, url: str, path: str, body: Any = None, timeout: float | None = None) -> None:
        super().__init__()
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise BadInput(f"{KEY_VARIABLE} holds characters that HTTP cannot carry. Set it again.")
        address = urlsplit(url)
        # Unlike urllib, this follows no redirect and heeds no proxy, so the key goes to the server alone.
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        self._http = kind(address.netloc, timeout=_REPLY_SECONDS)
        self._hung_up = False
        arguments = (address.path, path, body, timeout)
        threading.Thread(target=self._make, args=arguments, name="vllm", daemon=True).start()

    def hang_up(self) -> None:
        """vLLM drops a request whose caller has gone."""
        self._hung_up = True
        with contextlib.suppress(OSError, AttributeError):  # not yet open, or closed by now
            self._http.sock.shutdown(socket.SHUT_RDWR)

    def _make(self, prefix: str, path: str, body: Any, timeout: float | None) -> None:
        try:
            with contextlib.closing(self._http):
                self.set_result(self._exchange(prefix, path, body, timeout))
        except (OSError, http.client.HTTPException) as error:
            self.set_exception(Away(getattr(error, "strerror", None) or str(error) or type(error).__name__))
        except Exception as error:
            self.set_exception(error)

    def _exchange(self, prefix: str, path: str, body: Any, timeout: float | None) -> Any:
        headers = {"Content-Type": "application/json"}
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        self._http.connect()
        self._http.sock.settimeout(timeout)
        if self._hung_up:
            return None
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        self._http.request(method, prefix + path, content, headers)
        response = self._http.getresponse()
        text = response.read().decode(errors="replace")
        if response.status in (502, 503, 504):
            raise Away(f"status {response.status}")
        if response.status != 200:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                text = str(json.loads(text)["error"]["message"])
            text = text.replace(self._key, "***") if self._key else text
            raise Refused(path.partition("?")[0], response.status, " ".join(text.split())[:300].rstrip("."))
        with contextlib.suppress(ValueError):
            return json.loads(text)
        return None


def first_done(url: str, calls: Collection[Call]) -> Waiting:
    """Those of the calls that are done, once any is. Raises Away if the server falls silent."""
    pulse, heard = None, time.monotonic()
    while not wait(calls, _TICK_SECONDS, FIRST_COMPLETED).done:
        if pulse is None and time.monotonic() - heard > _SILENCE_SECONDS:
            pulse = Call(url, "/health", timeout=_REPLY_SECONDS)
        elif pulse and pulse.done():
            pulse.result()
            pulse, heard = None, time.monotonic()
        yield []
    return [call for call in calls if call.done()]


def ask(url: str, path: str, body: Any = None) -> Waiting:
    call = Call(url, path, body)
    try:
        yield from first_done(url, [call])
        return call.result()
    finally:
        call.hang_up()
