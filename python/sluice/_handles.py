"""Handles, which free what they stand for when they are released or collected."""

from . import _bindings


class _Handle:
    _free: str  # the name of the raw agent's method

    def __init__(self, agent: _bindings.nixlAgent, value: int) -> None:
        self._agent = agent
        self._handle = value
        self._released = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._handle:#x}, released={self._released})"

    # The error class is bound here, since finalizers may run after this module's globals are gone.
    def release(self, _already_freed: type[Exception] = _bindings.nixlInvalidParamError) -> None:
        """May be repeated, and never raises."""
        if self._released:
            return
        try:  # noqa: SIM105
            getattr(self._agent, self._free)(self._handle)
        except _already_freed:
            pass
        self._released = True

    def __del__(self) -> None:
        self.release()


class nixl_prepped_dlist_handle(_Handle):
    _free = "releasedDlistH"


class nixl_xfer_handle(_Handle):
    _free = "releaseXferReq"
