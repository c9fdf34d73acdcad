"""Sluice moves KV caches and weights at copy speed, through NIXL's API."""

import operator

from . import _bindings
from ._api import (
    DEFAULT_COMM_PORT,
    nixl_agent,
    nixl_agent_config,
    nixl_backend_handle,
    nixl_prepped_dlist_handle,
    nixl_thread_sync_t,
    nixl_xfer_handle,
)
from ._bindings import TelemetryReader

__all__ = [
    "DEFAULT_COMM_PORT",
    "TelemetryReader",
    "allocate",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]


def allocate(nbytes: int) -> memoryview:
    """Zeroed, page-aligned memory that peers on this host reach at copy speed once it is registered.

    It is freed when the last view of it and its last registration are gone.
    """
    if not 0 <= operator.index(nbytes) < 2**63:
        raise ValueError(f"cannot allocate {nbytes} bytes")
    return memoryview(_bindings._Allocation(nbytes))  # type: ignore[arg-type]
