import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nixl._api import nixl_agent
from nixl._bindings import (
    DRAM_SEG,
    FILE_SEG,
    nixlMismatchError,
    nixlNotFoundError,
    nixlRegDList,
    nixlRemoteDList,
    nixlXferDList,
)

agent = nixl_agent("descriptors")
words = st.integers(0, 2**64 - 1)


def test_lists_edit_like_nixls():
    descs = nixlRegDList(FILE_SEG, 1)
    descs[0] = (1, 2, 3, "path")
    descs.append((4, 5, np.int64(6), b"a\0b"))
    assert list(descs) == [(1, 2, 3, b"path"), (4, 5, 6, b"a\0b")]
    assert descs.trim() == nixlXferDList(FILE_SEG, [(1, 2, 3), (4, 5, 6)]) != nixlXferDList(DRAM_SEG)
    assert descs.index((4, 5, 6, "")) == 1
    descs.remDesc(0)
    assert (descs.descCount(), descs.getType()) == (1, FILE_SEG)
    with pytest.raises(nixlNotFoundError):
        descs.index((1, 2, 3, ""))
    for outside in (lambda: descs.remDesc(1), lambda: descs[1]):
        with pytest.raises(IndexError):
            outside()
    descs.clear()
    assert descs.isEmpty() and bool(descs)
    assert agent.get_remote_descs([(1, 2, 3, "peer")], "DRAM") == nixlRemoteDList(
        DRAM_SEG, [(1, 2, 3, "peer")]
    )


@pytest.mark.parametrize("dtype", [np.uint64, np.int64])
def test_arrays_become_lists(dtype):
    array = np.array([[2**63 + 5, 2, 0], [7, 8, 1]], np.uint64).view(dtype)
    assert list(agent.get_xfer_descs(array, "cpu")) == [(2**63 + 5, 2, 0), (7, 8, 1)]
    assert agent.get_reg_descs(array, "DRAM")[1] == (7, 8, 1, b"")


def test_tensors_become_lists():
    import torch

    first, second = torch.zeros(3, 5), torch.zeros(7, dtype=torch.bfloat16)
    assert list(agent.get_xfer_descs([first, second], "VRAM")) == [
        (first.data_ptr(), 60, 0),
        (second.data_ptr(), 14, 0),
    ]
    assert agent.get_reg_descs(first) == nixlRegDList(DRAM_SEG, [(first.data_ptr(), 60, 0, "")])
    assert agent.get_xfer_descs(first.T) is None
    with pytest.raises(TypeError, match="not contiguous"):
        agent.register_memory([first.T])


@pytest.mark.parametrize(
    ("descs", "mem_type"),
    [
        ([(1, 2, 3)], None),
        ([(1, 2)], "DRAM"),
        (np.zeros((2, 4), np.uint64), "DRAM"),
        (nixlRegDList(DRAM_SEG), None),
    ],
)
def test_unusable_input_gives_none(descs, mem_type):
    assert agent.get_xfer_descs(descs, mem_type) is None


@pytest.mark.parametrize(
    ("descs", "error"),
    [
        ([], IndexError),
        (np.zeros((2, 3), np.float64), ValueError),
        (np.zeros((2, 3), np.int32), ValueError),
        (np.zeros((2, 3), ">u8"), ValueError),
        (np.zeros((3, 2), np.uint64).T, ValueError),
        ([(1, 2, 3), [4, 5, 6]], TypeError),
        ([(1, 2, 3), (4, 5)], ValueError),
        ([(1, -2, 3)], ValueError),
        ([(1, 2.5, 3)], TypeError),
    ],
)
def test_bad_input_raises(descs, error):
    with pytest.raises(error):
        agent.get_xfer_descs(descs, "DRAM")


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(words, words, words, st.binary() | st.just(b"SluiceDL nixlXferDList"))))
def test_lists_survive_serialization(rows):
    for descs in (nixlRegDList(FILE_SEG, rows), nixlRegDList(DRAM_SEG, rows).trim()):
        assert agent.deserialize_descs(agent.get_serialized_descs(descs)) == descs
        assert pickle.loads(agent.get_serialized_descs(descs)) == descs
        assert agent.deserialize_descs(pickle.dumps(descs, 5)) == descs


def test_plain_data_and_padding_may_surround_lists():
    message = {"layers": [nixlXferDList(DRAM_SEG, np.int64(2)), nixlRegDList(FILE_SEG)], "step": (7, None)}
    assert agent.deserialize_descs(agent.get_serialized_descs(message) + bytes(9)) == message


def test_a_long_list_survives_serialization():
    descs = nixlXferDList(DRAM_SEG, np.arange(300_000, dtype=np.uint64).reshape(-1, 3))
    assert agent.deserialize_descs(agent.get_serialized_descs(descs)) == descs


def test_every_cut_and_every_damaged_byte_is_refused():
    good = agent.get_serialized_descs(nixlRegDList(DRAM_SEG, [(1, 2, 3, "meta")]))
    for at in range(len(good)):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 0x20]) + good[at + 1 :]):
            if at in range(3, 11) and len(bad) == len(good):
                continue  # the length of pickle's frame, which is only a hint for reading ahead
            with pytest.raises(nixlMismatchError, match=r"cut short|damaged"):
                agent.deserialize_descs(bad)


def test_a_pickle_never_runs(tmp_path):
    flag = tmp_path / "flag"

    class SetsFlag:
        def __reduce__(self):
            return flag.touch, ()

    for payload in (SetsFlag(), [nixlXferDList(DRAM_SEG, 1), SetsFlag()]):
        with pytest.raises(nixlMismatchError):
            agent.deserialize_descs(pickle.dumps(payload))
    assert not flag.exists()
