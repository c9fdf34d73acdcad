"""Descriptor lists from what callers have: tuples, arrays, tensors, buffers and bytes."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from . import _bindings
from ._bindings import nixl_mem_t, nixlRegDList, nixlRemoteDList, nixlXferDList

DescList = TypeVar("DescList", nixlXferDList, nixlRegDList, nixlRemoteDList)

_LIST_CLASSES = (nixlXferDList, nixlRegDList, nixlRemoteDList)


class UnusableDescriptors(TypeError):
    """The get_*_descs methods log this and return None; the others let it through."""


def _is_instance(value: object, module: str, name: str) -> bool:
    # Nothing can be an array or a tensor before its library has been imported.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_array(value: object) -> bool:
    return _is_instance(value, "numpy", "ndarray")


def _is_memory(value: object) -> bool:
    return isinstance(value, memoryview) or _is_instance(value, "torch", "Tensor")


def _locate(memory: Any) -> tuple[nixl_mem_t, tuple[int, ...]]:
    if not _is_memory(memory):
        raise UnusableDescriptors(f"a list of tensors holds a {type(memory).__name__}")
    if isinstance(memory, memoryview):
        if memory.c_contiguous:
            return nixl_mem_t.DRAM_SEG, (_bindings._address_of(memory), memory.nbytes, 0)
    elif memory.is_contiguous():
        kind, device = (
            (nixl_mem_t.DRAM_SEG, 0) if memory.is_cpu else (nixl_mem_t.VRAM_SEG, memory.get_device())
        )
        return kind, (memory.data_ptr(), memory.numel() * memory.element_size(), device)
    raise UnusableDescriptors("a tensor is not contiguous: call .contiguous(), or give tuples")


def _locate_all(memories: Any, fields: int) -> tuple[nixl_mem_t, list[tuple[object, ...]]]:
    located = [_locate(memory) for memory in memories]
    if len({(kind, row[2]) for kind, row in located}) > 1:
        raise UnusableDescriptors("the tensors of one list must be on one device")
    return located[0][0], [(*row, "")[:fields] for _, row in located]


def to_list(
    cls: type[DescList], descs: Any, mem_type: str | None, types: Mapping[str, nixl_mem_t]
) -> DescList:
    if isinstance(descs, cls):
        return descs
    if isinstance(descs, _LIST_CLASSES):
        raise UnusableDescriptors(f"a {cls.__name__} is needed, not a {type(descs).__name__}")
    fields = 3 if cls is nixlXferDList else 4
    local = cls is not nixlRemoteDList

    if local and is_array(descs):
        if descs.ndim != 2 or descs.shape[1] != 3:
            raise UnusableDescriptors(f"an array of descriptors has shape (N, 3), not {descs.shape}")
    elif local and (_is_memory(descs) or _is_memory(descs[0])):
        return cls(*_locate_all([descs] if _is_memory(descs) else descs, fields))
    elif not isinstance(descs[0], tuple) or len(descs[0]) != fields:
        raise UnusableDescriptors(f"a {cls.__name__} takes tuples of {fields} items, not {descs[0]!r}")

    if mem_type is None:
        raise UnusableDescriptors('tuples and arrays need a mem_type, such as "DRAM"')
    return cls(types[mem_type], descs)
