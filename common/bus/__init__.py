"""The NATS bus: messages, subjects and delivery."""

from common.processes.imports import hidden

# nats-py imports aiohttp, if it is installed, for the WebSocket addresses that `link` refuses. That would be
# a sixth of the start of every service that has no model.
with hidden("aiohttp"):
    import nats  # noqa: F401
