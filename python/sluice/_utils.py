"""Raw memory for examples and tests."""

import ctypes

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_libc = ctypes.CDLL(None)


def malloc_passthru(size: int) -> int:
    """The address of `size` bytes, aligned to 4096."""
    address = ctypes.c_void_p()
    if size < 0 or _libc.posix_memalign(ctypes.byref(address), ctypes.c_size_t(4096), ctypes.c_size_t(size)):
        raise MemoryError(f"cannot allocate {size} bytes")
    return address.value or 0


def free_passthru(addr: int) -> None:
    _libc.free(ctypes.c_void_p(addr))


def ba_buf(addr: int, size: int) -> None:
    """Fills the range with the byte 0xba."""
    ctypes.memset(addr, 0xBA, size)


def verify_transfer(addr1: int, addr2: int, size: int) -> None:
    """Raises AssertionError unless the two ranges hold the same bytes."""
    if _libc.memcmp(ctypes.c_void_p(addr1), ctypes.c_void_p(addr2), ctypes.c_size_t(size)) != 0:
        raise AssertionError(f"the {size} bytes at {addr1:#x} and at {addr2:#x} differ")
