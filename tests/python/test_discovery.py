"""What every metadata service does, against the real servers."""

import time
import uuid

import pytest
from peers import POOL, Node, Remote, eventually, run_python
from servers import Etcd, Impostor, TcpStore, reserve_port

from nixl import _bindings as raw

STORES = ["etcd", "tcpstore-libuv", "tcpstore-classic"]


class Service:
    """Makes nodes, and says how their calls reach one another."""

    def __init__(self, kind, server):
        self.kind, self.server, self.run = kind, server, uuid.uuid4().hex

    def node(self, name, seed=1, make=Node):
        node = make(self.run + name, seed, listen_port=0 if self.kind == "listener" else None)
        node.name = self.run + name
        return node

    def to(self, node):
        return ("localhost", node.ask("get_listen_port")) if self.kind == "listener" else ("", 0)

    def pass_part(self, owner, reader, descs, label, with_connection):
        owner.agent.send_partial_agent_metadata(descs, with_connection, [], *self.to(reader), label)
        if self.kind != "listener":
            reader.agent.fetch_remote_metadata(owner.name, label=label)

    def introduce(self, owner, reader):
        owner.ask("send_local_metadata", *self.to(reader))
        if self.kind != "listener":
            reader.agent.fetch_remote_metadata(owner.name)
        eventually(lambda: reader.agent.check_remote_metadata(owner.name))


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    kind = request.param
    if kind == "listener":
        yield kind, None
        return
    with Etcd(tmp_path_factory.mktemp("etcd")) if kind == "etcd" else TcpStore("libuv" in kind) as started:
        yield kind, started.start()


@pytest.fixture
def service(server, monkeypatch):
    kind, started = server
    if started:
        monkeypatch.setenv(
            "NIXL_ETCD_ENDPOINTS" if kind == "etcd" else "NIXL_TCPSTORE_ENDPOINT", started.address
        )
    return Service(kind, started)


every_service = pytest.mark.parametrize("server", ["listener", *STORES], indirect=True)
every_store = pytest.mark.parametrize("server", STORES, indirect=True)


def covers(reader, owner, start, size):
    descs = reader.agent.get_xfer_descs([(owner.base + start, size, 0)], "DRAM")
    return reader.agent.check_remote_metadata(owner.name, descs)


def register(node, start, size):
    return node.agent.register_memory([(node.base + start, size, 0, "")], "DRAM")


@every_service
def test_a_fetch_finds_a_peer_in_another_process_and_a_transfer_follows(service, capfd):
    reader = service.node("reader")
    with service.node("owner", 2, Remote) as owner:
        assert not reader.agent.check_remote_metadata(owner.name)
        reader.agent.fetch_remote_metadata(owner.name, *service.to(owner))  # with a store, ahead of the send
        if service.kind != "listener":
            owner.ask("send_local_metadata")
        eventually(lambda: reader.agent.check_remote_metadata(owner.name))
        assert reader.reads_from(owner.name, owner.contact()[1], 2)
    assert capfd.readouterr().err == ""


@every_service
def test_parts_add_up_and_newer_metadata_replaces_older(service):
    owner, reader = service.node("owner", 2), service.node("reader")
    owner.agent.deregister_memory(owner.registered)
    first, second = register(owner, 0, 4096), register(owner, 4096, 4096)
    service.pass_part(owner, reader, first, "z", True)
    eventually(lambda: covers(reader, owner, 0, 4096))
    assert not covers(reader, owner, 4096, 4096)
    service.pass_part(owner, reader, second, "a", False)
    eventually(lambda: covers(reader, owner, 4096, 4096))
    assert reader.reads_from(owner.name, owner.base, 2)

    owner.agent.deregister_memory(second)
    service.introduce(owner, reader)
    eventually(lambda: not covers(reader, owner, 4096, 4096))
    assert covers(reader, owner, 0, 4096)


@every_service
def test_metadata_of_a_hundred_thousand_regions_arrives(service):
    owner, reader = service.node("owner"), service.node("reader")
    owner.agent.deregister_memory(owner.registered)
    owner.agent.register_memory([(owner.base + 64 * i, 32, 0, "") for i in range(100_000)], "DRAM")
    service.introduce(owner, reader)
    assert covers(reader, owner, 64 * 99_999, 32)


@every_service
def test_invalidation_and_a_new_send(service):
    owner, reader = service.node("owner"), service.node("reader")
    for _ in range(2):
        service.introduce(owner, reader)
        for _ in range(2):
            owner.agent.invalidate_local_metadata(*service.to(reader))
        if service.kind.startswith("tcpstore"):  # which cannot tell peers
            eventually(lambda: not service.server.has(f"nixl/agents/metadata/{owner.name}/NULL_AGENT"))
            reader.agent.remove_remote_agent(owner.name)
        eventually(lambda: not reader.agent.check_remote_metadata(owner.name))


@every_service
def test_a_restarted_peer_replaces_itself_and_its_predecessor_cannot_remove_it(service):
    old, new, reader = service.node("owner", 2), service.node("owner", 3), service.node("reader")
    service.introduce(old, reader)
    new.agent.send_local_metadata(*service.to(reader))
    eventually(lambda: service.introduce(new, reader) or covers(reader, new, 0, POOL))
    old.agent.invalidate_local_metadata(*service.to(reader))
    del old  # which waits for that to leave
    time.sleep(0.1)
    assert reader.reads_from(new.name, new.base, 3)
    newcomer = service.node("newcomer")
    newcomer.agent.fetch_remote_metadata(new.name, *service.to(new))
    eventually(lambda: covers(newcomer, new, 0, POOL))


@every_store
def test_names_and_labels_reach_no_other_key(service):
    pairs = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), ("c", "a/b"), ("a/", "b"), ("../ä ö\n", "metadata/")]
    owners = [service.node(name, seed) for seed, (name, _) in enumerate(pairs)]
    for owner, (_, label) in zip(owners, pairs, strict=True):
        owner.agent.send_partial_agent_metadata(owner.registered, True, label=label)
    for seed, (owner, (_, label)) in enumerate(zip(owners, pairs, strict=True)):
        reader = service.node("reader", 99)
        reader.agent.fetch_remote_metadata(owner.name, label=label)
        eventually(lambda: reader.agent.check_remote_metadata(owner.name))  # noqa: B023
        assert reader.reads_from(owner.name, owner.base, seed)


@every_store
def test_a_part_that_comes_before_the_connection_data_waits_for_it(service):
    owner, reader = service.node("owner"), service.node("reader")
    owner.agent.deregister_memory(owner.registered)
    service.pass_part(owner, reader, register(owner, 0, 4096), "early", False)
    time.sleep(0.2)
    assert not reader.agent.check_remote_metadata(owner.name)
    service.pass_part(owner, reader, register(owner, 4096, 4096), "late", True)
    eventually(lambda: covers(reader, owner, 0, 4096))


@every_service
def test_no_earlier_fetch_brings_a_removed_peer_back(service):
    owner, reader = service.node("owner"), service.node("reader")
    service.introduce(owner, service.node("witness"))
    for _ in range(20):
        while not reader.agent.check_remote_metadata(owner.name):
            reader.agent.fetch_remote_metadata(owner.name, *service.to(owner))
        reader.agent.remove_remote_agent(owner.name)
        time.sleep(0.01)
        assert not reader.agent.check_remote_metadata(owner.name)


@pytest.mark.parametrize("server", ["etcd"], indirect=True)
def test_a_removed_peers_later_sends_are_not_loaded(service):
    owner, reader, witness = (service.node(name) for name in ("owner", "reader", "witness"))
    service.introduce(owner, reader)
    reader.agent.remove_remote_agent(owner.name)
    service.introduce(owner, witness)
    service.introduce(witness, reader)
    assert not reader.agent.check_remote_metadata(owner.name)
    service.introduce(owner, reader)


@every_store
def test_after_an_empty_restart_agents_publish_again_and_transfers_never_noticed(service):
    owner, reader = service.node("owner", 2), service.node("reader")
    service.introduce(owner, reader)
    service.server.kill()
    assert reader.reads_from(owner.name, owner.base, 2)
    service.server.restart_empty()
    newcomer = service.node("newcomer")
    newcomer.agent.fetch_remote_metadata(owner.name)
    eventually(lambda: newcomer.agent.check_remote_metadata(owner.name))
    assert reader.reads_from(owner.name, owner.base, 2)


@every_store
def test_bad_calls_name_the_cause(service):
    node = service.node("node")
    with pytest.raises(raw.nixlInvalidParamError, match="the label needs 1 to"):
        node.agent.send_partial_agent_metadata(node.registered)
    with pytest.raises(raw.nixlInvalidParamError, match="name needs 1 to"):
        node.agent.fetch_remote_metadata("")


@pytest.mark.parametrize("kind", ["listener", "NIXL_ETCD_ENDPOINTS", "NIXL_TCPSTORE_ENDPOINT"])
@pytest.mark.parametrize(
    "noise",
    [None, b"", b"\xff" * 100, b'HTTP/1.1 200 OK\r\nContent-Length: 23\r\n\r\n{"header":1,"ID":[1,2]}'],
    ids=["absent", "silent", "garbage", "wrong-json"],
)
def test_a_bad_server_blocks_nothing_and_is_mentioned_once(kind, noise, capfd, monkeypatch):
    monkeypatch.setenv("NIXL_TCPSTORE_OP_TIMEOUT_MS", "300")
    monkeypatch.setenv("SLUICE_LISTENER_TIMEOUT", "1")
    with reserve_port() as unused, Impostor(noise) as impostor:
        port = unused.getsockname()[1] if noise is None else impostor.port
        where = ("127.0.0.1", port) if kind == "listener" else ()
        if not where:
            monkeypatch.setenv(kind, f"127.0.0.1:{port}")
        node, other = Node("node", 1), Node("other", 2)
        node.agent.send_local_metadata(*where)
        node.agent.fetch_remote_metadata("nobody", *where)
        assert node.reads_from(node.agent.add_remote_agent(other.contact()[0]), other.base, 2)

        log = []
        eventually(lambda: log.extend(capfd.readouterr().err.splitlines()) or log)
        time.sleep(1)
        assert not node.agent.check_remote_metadata("nobody")
        del node
        log += capfd.readouterr().err.splitlines()
    assert len(log) == 1 and f"127.0.0.1:{port}" in log[0]


@pytest.mark.parametrize("kind", ["listener", "NIXL_ETCD_ENDPOINTS", "NIXL_TCPSTORE_ENDPOINT"])
def test_a_silent_server_does_not_keep_a_process_from_exiting(kind):
    source = """
        import sys, peers
        node = peers.Node("node", 1)
        node.agent.send_local_metadata("127.0.0.1" if sys.argv[1] == "listener" else "", int(sys.argv[2]))
        peers.time.sleep(0.1)
    """
    with Impostor(b"") as silent:
        run_python(
            source,
            kind,
            str(silent.port),
            NIXL_TCPSTORE_OP_TIMEOUT_MS="999999",
            **{kind: f"127.0.0.1:{silent.port}"},
        )
        assert len(silent.calls) == 1  # so it left before any time-out


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"NIXL_ETCD_ENDPOINTS": "localhost", "NIXL_TCPSTORE_ENDPOINT": "localhost:1"}, "both set"),
        ({"NIXL_TCPSTORE_ENDPOINT": "localhost"}, "must be host:port"),
        ({"NIXL_TCPSTORE_ENDPOINT": "localhost:99999"}, "must be host:port"),
        ({"NIXL_TCPSTORE_ENDPOINT": "localhost:1", "NIXL_TCPSTORE_TIMEOUT_MS": "soon"}, "TIMEOUT_MS"),
        ({"NIXL_ETCD_ENDPOINTS": "ftp://localhost"}, "use host:port"),
        ({"NIXL_ETCD_ENDPOINTS": "localhost:port"}, "use host:port"),
        ({"NIXL_ETCD_ENDPOINTS": "root:hunter2@localhost"}, "SLUICE_ETCD_USER"),
        ({"NIXL_ETCD_ENDPOINTS": ","}, "no endpoint"),
        ({"NIXL_ETCD_ENDPOINTS": "localhost", "SLUICE_ETCD_CA_FILE": "/nowhere"}, "SLUICE_ETCD_CA_FILE"),
        ({"NIXL_ETCD_ENDPOINTS": "http://localhost", "SLUICE_ETCD_CA_FILE": __file__}, "use https"),
        ({"SLUICE_TRUST_NETWORK": "perhaps"}, "SLUICE_TRUST_NETWORK"),
    ],
)
def test_a_bad_setting_stops_the_agents_creation(env, cause, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match=cause) as error:
        Node("node", 1)
    assert "hunter2" not in str(error.value)


def test_with_no_address_and_no_store_the_error_names_both(near):
    for call in (near.agent.send_local_metadata, near.agent.invalidate_local_metadata):
        with pytest.raises(raw.nixlInvalidParamError, match=r"address .* NIXL_ETCD_ENDPOINTS"):
            call()
