"""The Python loggers, all under the logger "nixl"."""

import logging
import os
import sys
from typing import Any

__all__ = ["LOGGING_CONFIG", "get_logger", "set_log_level_by_env", "setup_logging"]

LOGGING_CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "nixl": {
            "format": "%(asctime)s NIXL %(levelname)-7s %(filename)s:%(lineno)d %(message)s",
            "datefmt": "%Y-%m-%d %H:%M:%S",
        }
    },
    "handlers": {
        "stdout": {"class": "logging.StreamHandler", "formatter": "nixl", "stream": "ext://sys.stdout"}
    },
    "loggers": {"nixl": {"level": "INFO", "handlers": ["stdout"], "propagate": False}},
}

_LEVELS = {
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "WARNING": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
}
_configured = False


def set_log_level_by_env(logger: logging.Logger) -> None:
    """Applies NIXL_LOG_LEVEL, if it is set."""
    wanted = os.environ.get("NIXL_LOG_LEVEL", "").strip().upper()
    if wanted in _LEVELS:
        logger.setLevel(_LEVELS[wanted])
    elif wanted:
        logger.warning("NIXL_LOG_LEVEL is %r: use TRACE, DEBUG, INFO, WARN, ERROR or FATAL", wanted)


def setup_logging() -> None:
    """Sets up the logger "nixl", once."""
    global _configured
    if _configured:
        return
    _configured = True
    # Not through dictConfig, which closes every handler that the application has made.
    style, settings = LOGGING_CONFIG["formatters"]["nixl"], LOGGING_CONFIG["loggers"]["nixl"]
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(style["format"], style["datefmt"]))
    logger = logging.getLogger("nixl")
    logger.addHandler(handler)
    logger.setLevel(settings["level"])
    logger.propagate = settings["propagate"]
    set_log_level_by_env(logger)
    if os.environ.get("NIXL_DEBUG_LOGGING", "").strip().lower() in ("true", "1", "yes"):
        logging.raiseExceptions = True


def get_logger(name: str) -> logging.Logger:
    setup_logging()
    return logging.getLogger(f"nixl.{name.lstrip('_')}")
