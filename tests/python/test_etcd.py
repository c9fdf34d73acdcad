"""What is particular to etcd: leases, watches, fail-over and credentials."""

import contextlib
import ssl
import subprocess
import time

import pytest
from peers import Node, Remote, eventually, run_python
from servers import Etcd, reserve_port

from nixl import _bindings as raw


def follow(reader, name):
    reader.agent.fetch_remote_metadata(name)
    eventually(lambda: reader.agent.check_remote_metadata(name))


def sees_a_change(reader, owner, name="owner"):
    """Has the owner send one more region, and waits until the reader has it with no new fetch."""
    owner.extras = [*getattr(owner, "extras", []), memoryview(bytearray(8))]
    descs = owner.agent.register_memory(owner.extras[-1]).trim()
    owner.agent.send_local_metadata()
    eventually(lambda: reader.agent.check_remote_metadata(name, descs))


def pair():
    owner, reader = Node("owner", 2), Node("reader", 1)
    owner.agent.send_local_metadata()
    follow(reader, "owner")
    return owner, reader


def test_keys_are_nixls_and_go_with_their_agent(etcd):
    owner, _ = pair()
    assert etcd.stored_keys() == ["/nixl/agents//owner/", "/nixl/agents//owner/metadata"]
    del owner
    assert etcd.stored_keys() == []


def test_namespaces_keep_namesakes_apart(etcd, monkeypatch):
    groups = []
    for namespace in ("/one", " /one/two "):
        monkeypatch.setenv("NIXL_ETCD_NAMESPACE", namespace)
        groups.append(pair())
    assert [key for key in etcd.stored_keys() if key.endswith("a")] == [
        "/one/owner/metadata",
        "/one/two/owner/metadata",
    ]
    groups[1][0].agent.invalidate_local_metadata()
    eventually(lambda: not groups[1][1].agent.check_remote_metadata("owner"))
    sees_a_change(*groups[0][::-1])


def test_a_killed_agents_keys_expire(etcd, monkeypatch):
    monkeypatch.setenv("SLUICE_ETCD_TTL", "2")
    with Remote("owner", 2) as owner:
        owner.ask("send_local_metadata")
        eventually(etcd.stored_keys)
        time.sleep(3)
        assert etcd.stored_keys()
    eventually(lambda: not etcd.stored_keys())


def test_an_expired_lease_unloads_nobody_and_its_agent_publishes_again(etcd, monkeypatch):
    monkeypatch.setenv("SLUICE_ETCD_TTL", "2")
    reader = Node("reader", 1)
    with Remote("owner", 2) as owner:
        owner.ask("send_local_metadata")
        follow(reader, "owner")
        owner.freeze()
        eventually(lambda: not etcd.stored_keys())
        time.sleep(0.2)
        assert reader.agent.check_remote_metadata("owner")
        owner.thaw()
        eventually(etcd.stored_keys)
        assert reader.reads_from("owner", owner.contact()[1], 2)


def test_a_predecessor_displaces_its_successor_neither_by_old_labels_nor_by_waking_up(etcd, monkeypatch):
    monkeypatch.setenv("SLUICE_ETCD_TTL", "3")
    monkeypatch.setenv("SLUICE_TRANSPORTS", "tcp")
    reader = Node("reader", 1)
    with Remote("owner", 2) as old:
        old.ask("send_local_metadata")
        old.ask("send_partial_agent_metadata", raw.nixlRegDList(raw.DRAM_SEG), True, [], "", 0, "z")
        eventually(lambda: "/nixl/agents//owner/z" in etcd.stored_keys())
        old.freeze()
        new = Node("owner", 3)
        new.agent.send_local_metadata()
        sees_a_change(follow(reader, "owner") or reader, new)
        reader.agent.fetch_remote_metadata("owner", label="z")
        eventually(lambda: "/nixl/agents//owner/z" not in etcd.stored_keys())
        assert reader.reads_from("owner", new.base, 3)
        old.thaw()
        time.sleep(1.5)
        assert reader.reads_from("owner", new.base, 3)

        # It takes the name back by sending, and its successor does once it is dead.
        old.ask("send_local_metadata")
        eventually(lambda: "/nixl/agents//owner/z" in etcd.stored_keys())
    wanted = reader.agent.get_xfer_descs([(new.base, 8, 0)], "DRAM")
    eventually(lambda: reader.agent.check_remote_metadata("owner", wanted))


def test_watches_outlast_restarts_and_compaction(etcd):
    owner, reader = pair()
    sees_a_change(reader, owner)
    revision = etcd.call("kv/put", key=b"other")["header"]["revision"]
    etcd.call("kv/compaction", revision=revision, physical=True)
    sees_a_change(reader, owner)
    etcd.kill()
    etcd.start()
    sees_a_change(reader, owner)
    etcd.restart_empty()
    sees_a_change(reader, owner)


def test_an_invalidation_that_a_watcher_missed_still_reaches_it(etcd):
    owner = Node("owner", 2)
    owner.agent.send_local_metadata()
    with Remote("reader", 1) as reader:
        reader.ask("fetch_remote_metadata", "owner")
        eventually(lambda: reader.ask("check_remote_metadata", "owner"))
        reader.freeze()
        etcd.restart_empty()
        owner.agent.invalidate_local_metadata()
        eventually(lambda: etcd.stored_keys() == ["/nixl/agents//owner/"])
        etcd.call("kv/compaction", revision=etcd.call("kv/put", key=b"other")["header"]["revision"])
        reader.thaw()
        eventually(lambda: not reader.ask("check_remote_metadata", "owner"))


def test_agents_fail_over_from_absent_frozen_and_dead_members(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        members = [stack.enter_context(Etcd(tmp_path, name)) for name in "abc"]
        for member in members:
            member.launch(cluster=members)
        for member in members:
            member.await_ready()
        absent = stack.enter_context(reserve_port()).getsockname()[1]
        first, second, third = members
        endpoints = f" localhost:{absent}, {first.url.upper()}/ ;{second.address},{third.url}"
        monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", endpoints)
        monkeypatch.setenv("SLUICE_ETCD_TTL", "5")
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{absent}")
        monkeypatch.setenv("no_proxy", "")
        owner, reader = pair()
        first.freeze()
        sees_a_change(reader, owner)
        first.thaw()
        second.kill()
        sees_a_change(reader, owner)


def test_a_user_needs_its_password_and_only_its_namespace(tmp_path, monkeypatch, capfd):
    with Etcd(tmp_path) as etcd:
        etcd.start("--bcrypt-cost", "4")
        for name in ("root", "sluice"):
            etcd.call("auth/user/add", name=name, password="Open Sesame")
            etcd.call("auth/role/add", name=name)
            etcd.call("auth/user/grant", user=name, role=name)
        rights = {"permType": "READWRITE", "key": b"/job/", "range_end": b"/job0"}
        etcd.call("auth/role/grant", name="sluice", perm=rights)
        etcd.call("auth/enable")
        monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", etcd.address)

        for user, password, namespace in (
            ("", "", ""),
            ("sluice", "wrong", ""),
            ("sluice", "Open Sesame", "/other"),
        ):
            monkeypatch.setenv("SLUICE_ETCD_USER", user)
            monkeypatch.setenv("SLUICE_ETCD_PASSWORD", password)
            monkeypatch.setenv("NIXL_ETCD_NAMESPACE", namespace)
            with pytest.raises(raw.nixlNotAllowedError, match="SLUICE_ETCD_USER"):
                follow(Node("reader", 1), "owner")
        monkeypatch.setenv("NIXL_ETCD_NAMESPACE", "/job")
        owner, reader = pair()
        owner.agent.register_memory(
            [(owner.base + i, 1, 0, "") for i in range(1000)], "DRAM"
        )  # goes in parts
        etcd.kill()
        etcd.launch("--bcrypt-cost", "4")  # which forgets its tokens
        sees_a_change(reader, owner)
    assert "Sesame" not in capfd.readouterr().err


def test_tls_checks_the_server_and_shows_our_certificate(tmp_path, monkeypatch, capfd):
    def certificate(name):
        files = tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=test"
        options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
        subprocess.run([*command.split(), *options], check=True, capture_output=True)
        return files

    (cert, key), (other, _) = certificate("real"), certificate("other")
    context = ssl.create_default_context(cafile=cert)
    context.load_cert_chain(cert, key)
    with Etcd(tmp_path, tls=context) as etcd:
        etcd.start("--cert-file", cert, "--key-file", key, "--client-cert-auth", "--trusted-ca-file", cert)
        monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", etcd.address)
        monkeypatch.setenv("SLUICE_ETCD_CERT_FILE", str(cert))
        monkeypatch.setenv("SLUICE_ETCD_KEY_FILE", str(key))
        monkeypatch.setenv("SLUICE_ETCD_CA_FILE", str(other))
        doubter = Node("doubter", 1)
        doubter.agent.send_local_metadata()
        eventually(lambda: "certificate" in capfd.readouterr().err)
        assert etcd.stored_keys() == []
        monkeypatch.setenv("SLUICE_ETCD_CA_FILE", str(cert))
        sees_a_change(*pair()[::-1])
        # As a C++ program does that ends with a live agent, here in the middle of its handshake.
        send = "import ctypes, peers; node = peers.Node('node', 1); node.agent.send_local_metadata()"
        run_python(send + "; ctypes.CDLL(None).exit(0)")


def test_a_limit_below_one_part_is_named_and_stops_no_fetch(tmp_path, monkeypatch, capfd):
    with Etcd(tmp_path) as etcd:
        monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", etcd.start("--max-request-bytes", "20000").url)
        owner, other = Node("owner", 2), Node("other", 3)
        owner.agent.register_memory([(owner.base + i, 1, 0, "") for i in range(1000)], "DRAM")
        owner.agent.send_local_metadata()
        eventually(lambda: "request is too large" in capfd.readouterr().err)
        other.agent.send_local_metadata()
        follow(owner, "other")
