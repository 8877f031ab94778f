"""Logging. An event is a whole sentence, and `info` and above are meant for the person running the node."""

import logging
import re
import sys
from collections.abc import MutableMapping
from typing import Any

import structlog

# Control characters other than tab and newline, and the marks that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey written out as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def notice(sentence: str) -> None:
    """Tell the user something, also in a command that keeps no log."""
    if structlog.is_configured():
        structlog.get_logger().info(sentence)
    else:
        print(printable(sentence), file=sys.stderr)


def configure(service: str, for_person: bool = False) -> None:
    """Log to standard error: sentences on a terminal or `for_person`, JSON lines anywhere else."""

    def name_service(_logger: Any, _method: str, entry: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
        entry.setdefault("service", service)
        return entry

    terminal = for_person or sys.stderr.isatty()
    structlog.configure(
        processors=[
            name_service,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            _render_sentence if terminal else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if terminal else logging.DEBUG),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )


def _render_sentence(_logger: Any, _method: str, entry: MutableMapping[str, Any]) -> str:
    level = "" if entry["level"] == "info" else f"{entry['level']}: "
    trace = f"\n{entry['exception']}" if "exception" in entry else ""
    return printable(f"{entry['service']}: {level}{entry['event']}{trace}")
