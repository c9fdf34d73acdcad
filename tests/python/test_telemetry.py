"""The ring file and its readers, and `sluice top`."""

import os
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from peers import POOL, Node, eventually, run_python

import sluice
from nixl import _bindings as raw
from nixl._api import nixl_agent

SLUICE = str(Path(sys.executable).with_name("sluice"))
HEADER, SLOT = struct.Struct("=QQIIQQ"), struct.Struct("=I4xQ")


def unread(path):
    """Types and values, straight from the format."""
    data = path.read_bytes()
    written, read, version, expected, capacity, mask = HEADER.unpack_from(data)
    assert (version, expected, mask, len(data)) == (4, 4, capacity - 1, 40 + 16 * capacity)
    return [SLOT.unpack_from(data, 40 + 16 * ((read + i) & mask)) for i in range((written - read) & mask)]


def alone(name="agent"):
    node = Node(name, seed=1)
    node.peer, node.peer_base = name, node.base
    return node


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NIXL_TELEMETRY_DIR", str(tmp_path))
    monkeypatch.setenv("NIXL_TELEMETRY_RUN_INTERVAL", "5")
    return tmp_path


def test_a_short_lived_program_leaves_every_event_in_order(folder):
    source = """
        import contextlib, peers
        node = peers.Node("agent", 1)
        node.peer, node.peer_base = "agent", node.base
        node.run(request := node.request("WRITE", 100))
        node.run(node.request("READ", 1 << 20))
        times = node.agent.get_xfer_telemetry(request)
        print(times.postDuration, times.xferDuration)
        node.agent.deregister_memory(node.registered)
        # The failure of a request counts once, however often it is seen.
        for call in (node.agent.transfer, node.agent.check_xfer_state, node.agent.get_xfer_telemetry):
            with contextlib.suppress(Exception):
                call(request)
        with contextlib.suppress(Exception):
            node.agent.add_remote_agent(b"noise")
    """
    post, xfer = map(int, run_python(source, NIXL_TELEMETRY_RUN_INTERVAL="100000").split())
    events = unread(folder / "agent")
    assert events[:5] == [(4, POOL), (7, post), (6, xfer), (0, 100), (2, 1)]
    assert [kind for kind, _ in events[5:7]] == [7, 6]
    assert events[7:] == [(1, 1 << 20), (3, 1), (5, POOL), (11, 1), (12, 1)]
    assert (folder / "agent").stat().st_size == 65576

    printed = subprocess.run([SLUICE, "telemetry", folder / "agent"], capture_output=True, text=True).stdout
    assert printed.splitlines()[-3:] == [
        f"agent_memory_deregistered {POOL}",
        "agent_err_not_found 1",
        "agent_err_mismatch 1",
    ]
    assert unread(folder / "agent") == []


def test_a_full_ring_drops_whole_requests_and_says_how_many_events(folder, monkeypatch):
    monkeypatch.setenv("NIXL_TELEMETRY_BUFFER_SIZE", "16")
    monkeypatch.setenv("NIXL_TELEMETRY_ENABLED_METRICS", "agent_rx_*, AGENT_XFER_TIME ,*dropped")
    node, reader, events = alone(), sluice.TelemetryReader(folder / "agent"), []
    threads = [
        threading.Thread(target=lambda: [node.run(node.request("READ", 8)) for _ in range(2000)])
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()

    def all_told():
        events.extend(reader.take())
        return sum(value if "dropped" in name else 1 for name, value in events) == 3 * 6000

    eventually(all_told)
    kept = [name for name, _ in events if "dropped" not in name]
    assert 0 < len(kept) < 3 * 6000
    assert kept == ["agent_xfer_time", "agent_rx_bytes", "agent_rx_requests_num"] * (len(kept) // 3)


def test_a_reader_follows_a_restart_and_both_survive_a_file_that_is_cut(folder, monkeypatch):
    node = alone()
    reader = sluice.TelemetryReader(folder / "agent")
    os.truncate(folder / "agent", 0)
    node.run(node.request("READ", 8))
    assert reader.take() == []
    del node
    monkeypatch.setenv("NIXL_TELEMETRY_BUFFER_SIZE", "8")
    alone()
    assert reader.take() == [("agent_memory_registered", POOL)]


@pytest.mark.parametrize(
    ("header", "slots", "cause"),
    [
        ((1, 0, 3, 3, 4, 3), 4, "version is 3"),
        ((1, 0, 0, 0, 4, 3), 4, "no header"),
        ((1, 0, 4, 4, 4, 2**40), 4, "mask"),
        ((1, 0, 4, 4, 0, 2**64 - 1), 4, "mask"),
        ((1, 0, 4, 4, 2**60, 2**60 - 1), 4, "shorter"),
        ((1, 0, 4, 4, 4, 3), 3, "shorter"),
        ((4, 0, 4, 4, 4, 3), 4, "position"),
        ((1, 9, 4, 4, 4, 3), 4, "position"),
        ((1, 0, 4, 4, 4, 3), 4, "event of type 99"),
    ],
)
def test_a_refused_file_stays_as_it_is(tmp_path, header, slots, cause):
    (tmp_path / "ring").write_bytes(contents := HEADER.pack(*header) + SLOT.pack(99, 1) * slots)
    with pytest.raises(raw.nixlMismatchError, match=cause):
        sluice.TelemetryReader(tmp_path / "ring").take()
    assert (tmp_path / "ring").read_bytes() == contents


def test_the_command_names_what_it_cannot_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("none", "No such file"), ("pipe", "not a regular file")):
        done = subprocess.run([SLUICE, "telemetry", tmp_path / name], capture_output=True, text=True)
        assert done.returncode == 1 and cause in done.stderr
    assert os.listdir(tmp_path) == ["pipe"]


def test_a_name_stays_in_the_folder_and_overwrites_nothing(folder):
    nodes = [alone(name) for name in ("../up", "..", "twin", "twin", "x" * 300)]
    names = sorted(os.listdir(folder))
    assert names[:4] == ["%2E%2E", "..%2Fup", "twin", "twin.2"] and len(names) == len(nodes)
    (folder / "notes").write_text("mine " * 20)
    (folder / "sparse").write_bytes(bytes(40 + 16))
    (folder / "link").symlink_to(folder / "notes")
    for name, cause in (
        ("notes", "not a telemetry"),
        ("sparse", "not a telemetry"),
        ("link", "symbolic links"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            alone(name)
    assert (folder / "notes").read_text() == "mine " * 20


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("EXPORTER", "doca", "use BUFFER, NOP"),
        ("EXPORTER", "prometheus_mp", "MULTIPROC_DIR"),
        ("DIR", "/no/such", "No such file"),
        ("BUFFER_SIZE", "1000", "power of two"),
        ("BUFFER_SIZE", "0", "from 1"),
        ("HISTOGRAM_BUCKETS_US", "5,5", "rising"),
    ],
)
def test_a_bad_setting_matters_once_telemetry_is_on(folder, monkeypatch, name, value, cause):
    monkeypatch.setenv(f"NIXL_TELEMETRY_{name}", value)
    nixl_agent("off")
    with pytest.raises(RuntimeError, match=cause):
        alone()
    assert os.listdir(folder) == []


def test_top_shows_a_busy_agent_and_takes_nothing_from_its_ring(folder, far):
    node = Node("busy\x1b[2J", seed=1)
    node.connect(far.contact())
    top = subprocess.Popen([SLUICE, "top", "-d", "0.5"], stdout=subprocess.PIPE, text=True)
    while top.poll() is None:
        node.run(node.request("WRITE", 1000))
    lines = [line.split() for line in top.stdout]
    at = next(i for i, line in enumerate(lines) if line[:2] == [str(os.getpid()), r"busy\x1b[2J"])
    assert lines[at][2:4] == ["0", "B"] and float(lines[at][4]) > 0
    assert [line[:2] + line[4:] for line in lines[at + 1 : at + 3]] == [
        [*words, *lines[at][4:6]] for words in (("over", "ring"), ("with", "far"))
    ]
    assert [str(far.process.pid), "far"] in [line[:2] for line in lines]
    assert unread(folder / "busy%1B[2J")[0] == (4, POOL)
