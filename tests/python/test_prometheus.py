"""Metrics, as Prometheus and promtool themselves see them."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
import urllib.parse
import urllib.request

import pytest
from peers import POOL, Node, Remote, eventually, run_python
from servers import reserve_port

from nixl import _bindings as raw

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def port(monkeypatch):
    with reserve_port() as holder:
        monkeypatch.setenv("NIXL_TELEMETRY_EXPORTER", "Prometheus")
        monkeypatch.setenv("NIXL_TELEMETRY_PROMETHEUS_LOCAL", "yes")
        monkeypatch.setenv("NIXL_TELEMETRY_PROMETHEUS_PORT", str(holder.getsockname()[1]))
        yield holder.getsockname()[1]


def get(port, path="metrics"):
    with contextlib.suppress(OSError), OPENER.open(f"http://127.0.0.1:{port}/{path}", timeout=10) as reply:
        return reply.read().decode()
    return ""


def values(port, name, **labels):
    lines = re.findall(rf"^{name}\{{(.*)\}} (\S+)$", get(port), re.MULTILINE)
    return [
        float(value) for found, value in lines if all(f'{key}="{labels[key]}"' in found for key in labels)
    ]


def test_totals_are_exact_at_any_rate_and_include_every_failure(port, monkeypatch):
    with monkeypatch.context() as quiet:
        quiet.setenv("NIXL_TELEMETRY_ENABLE", "n")
        quiet.setenv("NIXL_LOG_LEVEL", "ERROR")
        far = Remote("far", seed=2)
    monkeypatch.setenv("SLUICE_STALL_TIMEOUT", "0.5")
    monkeypatch.setenv("NIXL_TELEMETRY_HISTOGRAM_BUCKETS_US", "0.5, 1e9")
    with far:
        near = Node("near", seed=1)
        near.connect(far.contact())

        def write(request):
            for _ in range(20_000):
                near.run(request)

        threads = [
            threading.Thread(target=write, args=(near.request("WRITE", 64, at=64 * i),)) for i in range(3)
        ]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        far.freeze()
        near.agent.transfer(stalled := near.request("WRITE", 64))
        with pytest.raises(raw.nixlRepostActiveError):
            near.agent.transfer(stalled)
        eventually(lambda: values(port, "agent_errors_total", status="remote_disconnect") == [1])

    expected = {
        "agent_tx_bytes_total": [64 * 60_000],
        "agent_tx_requests_num_total": [60_000],
        "agent_tx_last_bytes": [64],
        "agent_rx_bytes_total": [1],
        "agent_rx_requests_num_total": [2],
        "agent_memory_registered_total": [POOL],
        "agent_memory_deregistered_last_bytes": [0],
        "agent_telemetry_events_dropped_total": [0],
        "agent_xfer_time_us_bucket": [0, 60_002, 60_002],
        "agent_xfer_post_time_us_sum": values(port, "agent_xfer_post_time_total"),
        "agent_errors_total": [0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0],
        "sluice_peer_bytes_total": [1, 64 * 60_000],
        "sluice_stalls_total": [1],
        "sluice_peer_stalls_total": [1],
    }
    labels = {"agent_name": "near", "hostname": socket.gethostname()}
    assert {name: values(port, name, **labels) for name in expected} == expected
    assert values(port, "sluice_path_bytes_total", path="ring", operation="write") == [64 * 60_000]


def test_prometheus_scrapes_agents_with_any_names(port, tmp_path):
    if not shutil.which("prometheus") and not os.environ.get("CI"):
        pytest.skip("there is no Prometheus: `./dev test` brings Debian's")
    names = ['a"} 1\n\\', "缓存", b"\xff", b"\xfe", "twin", "twin"]
    nodes = [Node(name, seed=1) for name in names]
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=get(port), capture_output=True, text=True
    )
    assert {line.split()[0] for line in checked.stderr.splitlines()} == {
        "agent_xfer_time_us",
        "agent_xfer_post_time_us",
    }
    assert checked.stderr.count("abbreviated units") == 2  # of NIXL's names

    job = {
        "job_name": "agents",
        "scrape_interval": "200ms",
        "static_configs": [{"targets": [f"127.0.0.1:{port}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    with reserve_port() as holder:
        own_port = holder.getsockname()[1]
        command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with subprocess.Popen(
            [*command, f"--web.listen-address=127.0.0.1:{own_port}"], cwd=tmp_path, stderr=subprocess.DEVNULL
        ) as server:

            def stored():
                reply = get(
                    own_port,
                    "api/v1/query?"
                    + urllib.parse.urlencode({"query": f"agent_memory_registered_total == {POOL}"}),
                )
                return (
                    [each["metric"]["agent_name"] for each in json.loads(reply)["data"]["result"]]
                    if reply
                    else []
                )

            try:
                eventually(stored)
                assert len(stored()) == len(nodes) and {*names[:2], "twin"} < set(stored())
            finally:
                server.kill()
    del nodes[:-1]
    assert re.fullmatch(
        r'.*agent_instance="\d+"\} 0', *re.findall("^agent_tx_bytes_total.*", get(port), re.MULTILINE)
    )
    nodes.clear()
    assert get(port) == ""


def test_processes_share_a_port_and_the_dead_fade(port, tmp_path, monkeypatch):
    monkeypatch.setenv("NIXL_TELEMETRY_EXPORTER", "prometheus_mp")
    monkeypatch.setenv("NIXL_TELEMETRY_MULTIPROC_DIR", str(tmp_path))
    monkeypatch.setenv("NIXL_TELEMETRY_MP_STALE_TTL", "4")
    monkeypatch.setenv("LOCAL_RANK", "3")
    (tmp_path / "other.sluice").write_text("not ours")

    def registered(name, **labels):
        return values(
            port, "agent_memory_registered_total", agent_name=name, local_rank=3, agent_instance=0, **labels
        )

    with Remote("owner", seed=1) as owner:
        owner.contact()
        with Remote("heir", seed=1) as heir:
            heir.contact()
            run_python("import peers; node = peers.Node('brief', 1)", NIXL_TELEMETRY_RUN_INTERVAL="100000")
            assert registered("brief") == registered("heir", pid=heir.process.pid) == [POOL]
            owner.process.kill()
            owner.process.join()
            eventually(lambda: registered("heir") == [POOL])
            eventually(
                lambda: registered("heir") == [POOL] and registered("owner") == registered("brief") == []
            )
            assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize("exporter", ["prometheus", "prometheus_mp"])
def test_a_taken_port_is_waited_for_and_a_forked_child_does_not_keep_it(
    port, exporter, tmp_path, monkeypatch
):
    monkeypatch.setenv("NIXL_TELEMETRY_EXPORTER", exporter)
    monkeypatch.setenv("NIXL_TELEMETRY_MULTIPROC_DIR", str(tmp_path))
    source = """
        import errno, os, signal, socket, sys, peers
        log, ours = os.pipe()
        os.dup2(ours, 2)
        address = "127.0.0.1", int(sys.argv[1])
        def served():
            with socket.socket() as probe:
                probe.settimeout(1)
                return probe.connect_ex(address) != errno.ECONNREFUSED
        with socket.create_server(address):
            node = peers.Node("agent", 1)
            node.peer, node.peer_base = "agent", node.base
            node.run(request := node.request("READ", 8))
            assert node.agent.get_xfer_telemetry(request).totalBytes == 8
            print(os.read(log, 1000), flush=True)
        while not served():  # with no pause, so as to fork while the server starts
            pass
        if (child := os.fork()) == 0:
            signal.pause()
        del node, request
        try:
            peers.eventually(lambda: not served(), 5)
        finally:
            os.kill(child, signal.SIGKILL)
    """
    assert f"cannot serve metrics on 127.0.0.1:{port}" in run_python(
        source, str(port), PYTHONWARNINGS="ignore"
    )


def test_it_listens_only_when_asked_to_and_then_as_nixl_does(loopback_only):
    source = """
        import peers
        node = peers.Node("agent", 1)
        print("00000000:2382 " in open("/proc/net/tcp").read())
    """
    assert run_python(source, prefix=loopback_only) == "False\n"
    assert run_python(source, prefix=loopback_only, NIXL_TELEMETRY_EXPORTER="prometheus") == "True\n"
