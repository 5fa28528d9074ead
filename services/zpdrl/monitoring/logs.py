"""Structured logs: one JSON object a line."""

import json
import logging
import sys
from datetime import UTC, datetime

_logger = logging.getLogger("zpdrl")
_logger.addHandler(logging.NullHandler())


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter())
    _logger.handlers = [handler]
    _logger.setLevel(level)
    _logger.propagate = False


def log(event: str, level: int = logging.INFO, cause: BaseException | None = None, /, **fields: object) -> None:
    """The first three go by position, so that a field may have any name."""
    _logger.log(level, event, exc_info=cause, extra={"fields": fields})
