"""Pickles of descriptor lists, read so that the bytes can never run code."""

import io
import pickle
import pickletools
from typing import Any

from . import _bindings

_CLASSES = {cls.__name__: cls for cls in (_bindings.nixlXferDList, _bindings.nixlRegDList)}
# They call something, look a class up behind find_class's back, or size a table by a number in the input.
_REFUSED_OPCODES = {"REDUCE", "INST", "OBJ", "NEWOBJ_EX", "EXT1", "EXT2", "EXT4", "PUT", "LONG_BINPUT"}


def _mismatch(cause: str) -> Exception:
    return _bindings.nixlMismatchError(f"NIXL_ERR_MISMATCH: the serialized descriptor list {cause}")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == _bindings.__name__ and name in _CLASSES:
            return _CLASSES[name]
        if module.startswith("nixl"):
            raise _mismatch("comes from NVIDIA's NIXL: both ends must run Sluice")
        raise _mismatch(
            f"is damaged, or holds an object that is not a descriptor list: {f'{module}.{name}'!r}"
        )


def serialize(descs: Any) -> bytes:
    return pickle.dumps(descs, 4)


def deserialize(data: bytes) -> Any:
    """Descriptor lists and plain data around them. Bytes after the end of the pickle are ignored."""
    data = bytes(memoryview(data))
    try:
        # This pass also checks every length against the input before the unpickler allocates for it.
        if _REFUSED_OPCODES.intersection(opcode.name for opcode, _, _ in pickletools.genops(data)):
            raise _mismatch("is damaged, holds other objects, or was pickled with a protocol below 4")
        return _Unpickler(io.BytesIO(data)).load()
    except _bindings.nixlMismatchError:
        raise
    except Exception as error:
        raise _mismatch(f"is cut short or damaged: {error}") from None
