"""The metadata listener: its port, its patience, and whom it serves."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from peers import Node, eventually, run_python
from servers import reserve_port

from nixl import _bindings as raw
from nixl._api import nixl_agent, nixl_agent_config


class Relay:
    """Passes connections on to a port and records them. Through it, a neighbour is a stranger."""

    def __init__(self, port):
        self.listener, self.recording = socket.create_server(("127.0.0.1", 0)), bytearray()
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._serve, args=(port,), daemon=True).start()

    def _serve(self, port):
        while True:
            ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for pair in (ends, ends[::-1]):
                threading.Thread(target=self._pass, args=pair, daemon=True).start()

    def _pass(self, source, sink):
        with contextlib.suppress(OSError):
            while part := source.recv(1 << 16):
                self.recording += part
                sink.sendall(part)
            sink.shutdown(socket.SHUT_WR)


def node_with(monkeypatch, env, name, seed, **options):
    with monkeypatch.context() as patch:
        for setting in env.split():
            patch.setenv(*setting.replace("~", " ").split("="))
        return Node(name, seed, **options)


def test_a_taken_port_is_named_and_free_again_with_its_agent():
    first = Node("first", 1, listen_port=0)
    port = first.agent.get_listen_port()
    with pytest.raises(RuntimeError, match=f"port {port} is taken"):
        Node("second", 1, listen_port=port)
    del first
    assert Node("second", 1, listen_port=port).agent.get_listen_port() == port


def test_an_agent_without_a_listener_has_no_port(near):
    with pytest.raises(raw.nixlInvalidParamError, match="enable_listen_thread"):
        near.agent.get_listen_port()


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "127.1.2.3", "::1", "[::1]", " LocalHost ", "0.0.0.0", "10.77.0.2"]
)
def test_hosts_as_people_write_them(host, loopback_only):
    source = """
        import os, sys, peers
        assert os.system("for n in 1 2; do PATH=$PATH:/sbin ip address add 10.77.0.$n/24 dev lo; done") == 0
        owner, reader = peers.Node("owner", 2, listen_port=0), peers.Node("reader", 1)
        reader.agent.fetch_remote_metadata("owner", sys.argv[1], owner.agent.get_listen_port())
        peers.eventually(lambda: reader.agent.check_remote_metadata("owner"))
    """
    run_python(source, host, prefix=loopback_only)


@pytest.mark.parametrize(
    ("host", "port"), [("localhost:80", 80), ("http://host", 80), ("localhost", 0), ("::1", 65536)]
)
def test_a_bad_address_is_refused_at_once(near, host, port):
    with pytest.raises(raw.nixlInvalidParamError, match="port"):
        near.agent.fetch_remote_metadata("far", host, port)


def test_calls_wait_for_a_peer_to_start_and_register_and_hold_up_no_other(near):
    with reserve_port() as holder:
        where = "127.0.0.1", holder.getsockname()[1]
        for _ in range(3):
            near.agent.fetch_remote_metadata("late", *where)
            near.agent.send_local_metadata(*where)
        prompt = Node("prompt", 3, listen_port=0)
        near.agent.fetch_remote_metadata("prompt", "127.0.0.1", prompt.agent.get_listen_port())
        eventually(lambda: near.agent.check_remote_metadata("prompt"))

        late = nixl_agent("late", nixl_agent_config(True, True, where[1]))
        time.sleep(0.5)
        late.register_memory([(prompt.base, 4096, 0, "")], "DRAM")
        eventually(lambda: near.agent.check_remote_metadata("late") and late.check_remote_metadata("near"))
        assert near.reads_from("late", prompt.base, 3)


def test_what_is_queued_leaves_before_its_agent_ends(near, capfd):
    owner = Node("owner", 2, listen_port=0)
    near.agent.send_local_metadata("localhost", Relay(owner.agent.get_listen_port()).port)
    del near.agent
    assert "refused a caller" in capfd.readouterr().err  # the one answer that outlasts the sender


@pytest.mark.parametrize(
    ("listener", "caller"),
    [
        ("SLUICE_SECRET=open~sesame", "SLUICE_SECRET=~open~sesame~"),
        ("SLUICE_TRUST_NETWORK=1", "SLUICE_TRUST_NETWORK=1"),
        ("SLUICE_TRUST_NETWORK=1 SLUICE_SECRET=one", "SLUICE_TRUST_NETWORK=1"),
        ("SLUICE_TRUST_NETWORK=1", "SLUICE_TRUST_NETWORK=1 SLUICE_SECRET=one"),
    ],
)
def test_strangers_with_the_right_settings_are_served_and_nothing_crosses_in_the_clear(
    listener, caller, monkeypatch
):
    owner = node_with(monkeypatch, listener, "owner", 2, listen_port=0)
    reader = node_with(monkeypatch, caller, "reader", 1)
    relay = Relay(owner.agent.get_listen_port())
    reader.agent.send_local_metadata("127.0.0.1", relay.port)
    reader.agent.fetch_remote_metadata("owner", "127.0.0.1", relay.port)
    eventually(lambda: reader.agent.check_remote_metadata("owner"))
    assert owner.reads_from("reader", reader.base, 1)
    for blob in (owner.contact()[0], reader.contact()[0]):
        assert len(relay.recording) > len(blob)
        assert not any(blob[at : at + 12] in relay.recording for at in range(len(blob) - 12))


@pytest.mark.parametrize(
    ("listener", "caller", "cause"),
    [
        ("", "", "neither has a secret"),
        ("", "SLUICE_TRUST_NETWORK=1", "neither has a secret"),
        ("SLUICE_SECRET=one", "", "the caller has none"),
        ("SLUICE_TRUST_NETWORK=1", "SLUICE_SECRET=one", "the listener has none"),
        ("SLUICE_SECRET=one", "SLUICE_SECRET=One", "secrets differ"),
    ],
)
def test_a_refusal_reaches_the_caller_and_tells_both_ends_what_to_set(
    listener, caller, cause, monkeypatch, capfd
):
    owner = node_with(monkeypatch, listener, "owner", 2, listen_port=0)
    reader = node_with(monkeypatch, caller, "reader", 1).agent
    where = "127.0.0.1", Relay(owner.agent.get_listen_port()).port
    advice = f"{cause}: set the same SLUICE_SECRET"
    with pytest.raises(raw.nixlNotAllowedError, match=advice):
        eventually(
            lambda: reader.fetch_remote_metadata("owner", *where) or reader.check_remote_metadata("owner")
        )
    assert reader.agent.checkRemoteMD("owner", raw.nixlXferDList(raw.DRAM_SEG)) == raw.NIXL_ERR_NOT_ALLOWED
    with pytest.raises(raw.nixlNotAllowedError, match=advice):
        eventually(lambda: reader.send_local_metadata(*where))
    assert not owner.agent.check_remote_metadata("reader")
    log = capfd.readouterr().err.splitlines()
    assert sum("refused a caller from 127.0.0.1" in line and advice in line for line in log) == 1

    # The same user on the same host needs none of it.
    time.sleep(0.1)
    with pytest.raises(raw.nixlNotAllowedError):
        reader.check_remote_metadata("owner")
    reader.fetch_remote_metadata("owner", "127.0.0.1", owner.agent.get_listen_port())
    eventually(lambda: reader.check_remote_metadata("owner"))


def test_a_trusting_listener_serves_anyone_but_is_sent_no_key_unasked(near, monkeypatch, capfd):
    owner = node_with(monkeypatch, "SLUICE_TRUST_NETWORK=1", "owner", 2, listen_port=0)
    where = "127.0.0.1", Relay(owner.agent.get_listen_port()).port
    for _ in range(3):
        with pytest.raises(raw.nixlNotAllowedError, match="SLUICE_TRUST_NETWORK=1 here too"):
            eventually(lambda: near.agent.send_local_metadata(*where))
    near.agent.fetch_remote_metadata("owner", *where)
    eventually(lambda: near.agent.check_remote_metadata("owner"))
    assert not owner.agent.check_remote_metadata("near")
    assert capfd.readouterr().err.count("here too") == 1


def test_repeated_sends_to_a_peer_that_is_not_up_do_not_pile_up():
    source = """
        import resource, peers, servers
        node, holder = peers.Node("node", 1), servers.reserve_port()
        node.agent.register_memory([(node.base + i, 1, 0, "") for i in range(30_000)], "DRAM")
        before = resource.getrusage(0).ru_maxrss
        for size in range(2, 200):
            node.agent.register_memory([(node.base, size, 0, "")], "DRAM")
            node.agent.send_local_metadata(*holder.getsockname())
        print((resource.getrusage(0).ru_maxrss - before) >> 10)
    """
    assert int(run_python(source)) < 60  # of 190 MiB sent


CALLER = """if True:
    import os, sys, peers
    os.setuid(int(sys.argv[3]))
    reader = peers.Node("reader", 1).agent
    reader.fetch_remote_metadata("owner", sys.argv[1], int(sys.argv[2]))
    try:
        peers.eventually(lambda: reader.check_remote_metadata("owner"))
        print("served")
    except Exception as error:
        print(type(error).__name__)
"""


@pytest.mark.skipif(os.getuid() != 0 and not os.environ.get("CI"), reason="only root can be another user")
def test_another_user_of_this_host_is_refused():
    owner = Node("owner", 2, listen_port=0)
    port = str(owner.agent.get_listen_port())
    source = "import numpy.random\n" + CALLER  # while its files can still be read
    assert run_python(source, "127.0.0.1", port, "65534", NIXL_LOG_LEVEL="FATAL") == "nixlNotAllowedError\n"


def test_another_host_needs_the_secret(two_hosts):
    owner = "import peers, time; node = peers.Node('owner', 2, listen_port=8888); time.sleep(99)"
    script = """
        SLUICE_SECRET=one there "$1" -c "$2" &
        "$1" -c "$3" 10.77.0.2 8888 0
        SLUICE_SECRET=one "$1" -c "$3" 10.77.0.2 8888 0
        there "$1" -c "$3" 10.77.0.2 8888 0
    """
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run(
        [*two_hosts, script, sys.executable, owner, CALLER], env=env, capture_output=True, text=True
    )
    assert done.stdout.split() == ["nixlNotAllowedError", "served", "served"], done.stderr


def test_strays_are_dropped_and_the_next_peer_is_served(near):
    owner = Node("owner", 2, listen_port=0)
    where = "127.0.0.1", owner.agent.get_listen_port()
    strays = [socket.create_connection(where, timeout=30) for _ in range(4)]
    for stray, noise in zip(
        strays, [b"GET / HTTP/1.1\r\n\r\n", b"SluiceL1" + bytes(999), b"Slu", b""], strict=True
    ):
        stray.sendall(noise)
    near.agent.fetch_remote_metadata("owner", *where)
    eventually(lambda: near.agent.check_remote_metadata("owner"))
    for stray in strays:
        with stray, contextlib.suppress(ConnectionResetError):
            assert len(b"".join(iter(lambda: stray.recv(999), b""))) < 64  # noqa: B023


def test_a_forked_child_does_not_hold_the_port():
    source = """
        import os, peers, warnings
        warnings.simplefilter("ignore")
        node = peers.Node("node", 1, listen_port=0)
        port, (wait, hold) = node.agent.get_listen_port(), os.pipe()
        if os.fork() == 0:
            os.write(hold, b"x")
            peers.time.sleep(1)
            os._exit(0)
        os.read(wait, 1)
        del node
        peers.Node("node", 1, listen_port=port)
    """
    run_python(source)
