"""Raw memory for examples and tests."""

import ctypes
import operator

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_libc = ctypes.CDLL(None)


def _word(value: int) -> ctypes.c_void_p:
    """An address or a size, from Python's integer or numpy's."""
    return ctypes.c_void_p(operator.index(value))


def malloc_passthru(size: int) -> int:
    """The address of `size` bytes, aligned to 4096."""
    address = ctypes.c_void_p()
    if size < 0 or _libc.posix_memalign(ctypes.byref(address), _word(4096), _word(size)):
        raise MemoryError(f"cannot allocate {size} bytes")
    return address.value or 0


def free_passthru(addr: int) -> None:
    _libc.free(_word(addr))


def ba_buf(addr: int, size: int) -> None:
    """Fills the range with the byte 0xba."""
    _libc.memset(_word(addr), 0xBA, _word(size))


def verify_transfer(addr1: int, addr2: int, size: int) -> None:
    """Raises AssertionError unless the two ranges hold the same bytes."""
    if _libc.memcmp(_word(addr1), _word(addr2), _word(size)) != 0:
        raise AssertionError(f"the {size} bytes at {addr1:#x} and at {addr2:#x} differ")
