"""The configuration of an agent."""

from collections.abc import Sequence
from enum import Enum

from . import _bindings


class nixl_thread_sync_t(Enum):
    """Accepted for compatibility: an agent is thread-safe in every mode."""

    NIXL_THREAD_SYNC_NONE = _bindings.nixl_thread_sync_t.NIXL_THREAD_SYNC_NONE
    NIXL_THREAD_SYNC_STRICT = _bindings.nixl_thread_sync_t.NIXL_THREAD_SYNC_STRICT
    NIXL_THREAD_SYNC_RW = _bindings.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
    NIXL_THREAD_SYNC_DEFAULT = NIXL_THREAD_SYNC_NONE


class nixl_agent_config:
    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = _bindings.DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t or None, not {sync_mode!r}")
        if isinstance(backends, str):
            raise TypeError(f"backends must be a list of names, such as [{backends!r}]")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode


def native_config(config: nixl_agent_config) -> _bindings.nixlAgentConfig:
    modes = nixl_thread_sync_t
    usual_mode = modes.NIXL_THREAD_SYNC_STRICT if config.enable_listen else modes.NIXL_THREAD_SYNC_NONE
    return _bindings.nixlAgentConfig(
        config.enable_pthread,
        config.enable_listen,
        config.port,
        (config.sync_mode or usual_mode).value,
        capture_telemetry=config.capture_telemetry,
    )
