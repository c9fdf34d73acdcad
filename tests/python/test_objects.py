"""What is particular to the OBJ back end, against MinIO, with boto3 as the witness."""

import itertools
import os
import socket
import subprocess
import threading
import time

import pytest
from peers import Keeper, eventually, pattern, run_python
from servers import Minio, Web, reserve_port

from nixl import _bindings as raw

MIB = 1 << 20
LARGE = 24 * MIB  # three parts
TAG = {"ETag": '"1"'}


def large_keeper(params):
    keeper = Keeper("OBJ", params, LARGE)
    keeper.pool[:] = pattern(1, LARGE)
    return keeper


def s3_error(code):
    return f"<Error><Code>{code}</Code><Message>as planned</Message></Error>".encode()


@pytest.fixture
def relay(minio):
    """In front of the server. A test's `fault(request)` answers in its place and gives True, or passes."""

    def answer(request):
        if not web.fault(request):
            request.reply(*request.relayed_to(minio.port))

    with Web(answer) as web:
        web.fault, web.params = lambda _: False, minio.params(endpoint_override=web.url)
        yield web


def test_odd_keys_round_trip(minio):
    keeper = Keeper("OBJ", minio.params())
    keys = [
        "a b",
        "a+b",
        "100%",
        "%41",
        "what?x=1&y",
        "#1",
        "a..b",
        "..c",
        "Grüße/缓存",
        "~!$'()*,;=:@[]",
        "x" * 200,
    ]
    assert keeper.query(*keys, "", "y" * 2000) == [None] * (len(keys) + 2)
    for number, key in enumerate(keys):
        keeper.move("WRITE", key, 100, here=number)
        keeper.move("READ", key, 100, here=MIB)
        assert minio.get(key) == keeper.pool[number:][:100].tobytes() == keeper.pool[MIB:][:100].tobytes()
    assert keeper.query(*keys, "A") == [{}] * len(keys) + [None]
    device = keeper.register("")
    keeper.move("WRITE", device, 8)
    assert minio.get(str(device)) == keeper.pool[:8].tobytes()


def test_dot_segments_reach_the_server_as_they_are():
    """MinIO refuses such keys, and AWS keeps them."""
    with Web(lambda request: request.reply(200, headers=TAG)) as web:
        Keeper("OBJ", {"bucket": "cache", "endpoint_override": web.url}).move("WRITE", "../a/./b//c/", 8)
        assert [path for _, path, _ in web.seen] == ["/cache/../a/./b//c/"]


@pytest.mark.parametrize("params", [{}, {"req_checksum": "supported"}, {"crtMinLimit": str(5 * MIB)}])
def test_a_large_object_goes_in_parts_over_connections_that_are_kept(minio, relay, params):
    keeper = large_keeper(relay.params | params | {"max_connections": "2"})
    keeper.move("WRITE", "parts", LARGE)
    keeper.move("WRITE", "small", 1000)
    assert minio.get("parts") == keeper.pool.tobytes()
    stored = minio.client.head_object(Bucket=minio.BUCKET, Key="parts", ChecksumMode="ENABLED")
    assert stored["ETag"].endswith('-5"' if "crtMinLimit" in params else '-3"')
    assert ("ChecksumCRC32" in stored) == ("req_checksum" in params)
    assert len({caller for _, _, caller in relay.seen}) <= 2


@pytest.mark.parametrize("backend", ["OBJ", "POSIX"])
def test_a_large_request_takes_little_memory_of_its_own(minio, tmp_path, backend):
    target = "large" if backend == "OBJ" else f"rw,create,direct:{tmp_path}/file"
    source = f"""
        import peers
        def peak():
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) << 10
        keeper = peers.Keeper("{backend}", {minio.params()}, size := (256 << 20) + 1)
        keeper.pool[:] = 1
        before = peak()
        for op in ("WRITE", "READ"):  # off the page grid, so that direct I/O needs buffers
            keeper.move(op, {target!r}, size - 1, here=1)
        print(peak() - before)
    """
    assert int(run_python(source)) < 64 * MIB


def test_a_write_that_is_not_a_whole_object_is_refused_before_anything_moves(minio):
    keeper = Keeper("OBJ", minio.params())
    device = keeper.register("whole")
    for offsets, cause in (([8], "a gap at offset 0"), ([0, 9], "a gap at offset 8"), ([0, 4], "an overlap")):
        with pytest.raises(raw.nixlBackendError, match=cause):
            keeper.request("WRITE", *[(device, offset, 8, 0) for offset in offsets])


def test_errors_and_resets_are_tried_again(minio, relay):
    turns = {}

    def fault(request):
        kind = request.command, request.path, request.headers.get("Range", "").rpartition("-")[2]
        turn = next(turns.setdefault(kind, itertools.count()))
        if turn == 0:
            request.reply(503, b"" if request.command == "HEAD" else s3_error("SlowDown"))
        elif turn == 1 and request.command == "GET":
            request.reply(*request.relayed_to(minio.port), cut=MIB + 1)
        elif turn == 1 and "?uploadId" in request.path:
            request.reply(200, s3_error("InternalError"))
        elif turn == 1:
            request.reset()
        return turn < 2

    relay.fault, keeper = fault, large_keeper(relay.params)
    keeper.move("WRITE", "retried", LARGE)
    keeper.pool[:] = 0
    keeper.move("READ", "retried", LARGE)
    assert (keeper.pool == pattern(1, LARGE)).all()
    assert keeper.query("retried") == [{}] and not minio.uploads("retried")


@pytest.mark.parametrize(("where", "status"), [("partNumber=2", 403), ("?uploadId", 200)])
def test_a_failed_write_leaves_the_old_object_and_no_upload(minio, relay, where, status):
    def fault(request):
        if where in request.path and request.command != "DELETE":
            return request.reply(status, s3_error("AccessDenied")) or True

    minio.put("kept", b"old")
    relay.fault = fault
    with pytest.raises(raw.nixlBackendError, match=r"cannot write object 'kept'.*AccessDenied: as planned"):
        large_keeper(relay.params).move("WRITE", "kept", LARGE)
    assert minio.get("kept") == b"old" and not minio.uploads("kept")


@pytest.mark.parametrize("where", ["?uploads", "partNumber=3"])
@pytest.mark.parametrize("end", ["cancel", "exit"])
def test_a_write_that_is_given_up_leaves_the_old_object_and_no_upload(minio, relay, where, end):
    reached, resume = threading.Event(), threading.Event()
    relay.fault = lambda request: where in request.path and (reached.set() or not resume.wait())
    minio.put("kept", b"old")
    keeper = large_keeper(relay.params)
    request = keeper.post("WRITE", "kept", LARGE)
    assert reached.wait(30)
    keeper.agent.cancel_xfer(request)
    assert keeper.agent.wait_xfer(request, 0.05) == "PROC"
    resume.set()
    if end == "cancel":
        with pytest.raises(raw.nixlCancelledError):
            keeper.wait(request)
    del keeper, request
    assert minio.get("kept") == b"old" and not minio.uploads("kept")


def test_an_object_that_is_replaced_during_a_read_fails_it(minio, relay):
    def fault(request):
        if not request.headers["Range"].startswith("bytes=0-"):
            minio.put("moving", pattern(3, 8 * MIB))

    minio.put("moving", pattern(2, 8 * MIB))
    relay.fault, keeper = fault, Keeper("OBJ", relay.params | {"max_connections": "1"})
    device = keeper.register("moving")
    request = keeper.request("READ", (device, 0, 100, 0), (device, 7 * MIB, 100, 100))
    keeper.agent.transfer(request)
    with pytest.raises(raw.nixlBackendError, match="replaced while it was read"):
        keeper.wait(request)
    assert keeper.agent.get_completed_descs(request) == [False, False]


def test_a_server_that_ignores_or_mistakes_the_range(minio, relay):
    keeper, data = Keeper("OBJ", relay.params), pattern(2, MIB)
    relay.fault = lambda request: request.reply(200, data.tobytes(), TAG) or True
    keeper.move("READ", "any", 1000, there=300_000)
    assert (keeper.pool[:1000] == data[300_000:301_000]).all() and (
        keeper.pool[1000:] == pattern(1)[1000:]
    ).all()
    relay.fault = lambda request: (
        request.reply(206, bytes(1000), TAG | {"Content-Range": "bytes 5-1004/2000"}) or True
    )
    with pytest.raises(raw.nixlBackendError, match="sent the range 'bytes 5-"):
        keeper.move("READ", "any", 1000)


def test_a_server_that_is_killed_mid_transfer_and_comes_back(tmp_path):
    def answer(request):
        with lock:
            if doom and doom[0] in f"{request.path} {request.headers.get('Range')}":
                doom.pop()
                server.kill()
        request.reply(*request.relayed_to(server.port))

    with Minio(tmp_path) as server, Web(answer) as web:
        doom, lock = [], threading.Lock()
        keeper = large_keeper(server.start().params(endpoint_override=web.url))
        for op, where in (("WRITE", "partNumber=2"), ("READ", "bytes=8388608")):
            doom.append(where)
            request = keeper.post(op, "survivor", LARGE)
            eventually(lambda: server.process.poll() is not None)
            server.start()
            keeper.wait(request)
            assert server.get("survivor") == keeper.pool.tobytes() == pattern(1, LARGE).tobytes()
            keeper.pool[:] = 0


def test_an_upload_is_removed_once_a_server_that_stayed_away_is_back(tmp_path, monkeypatch):
    def answer(request):
        if "partNumber=2" in request.path:
            server.kill()
        request.reply(*request.relayed_to(server.port))

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    with Minio(tmp_path) as server, Web(answer) as web:
        server.start().put("kept", b"old")
        keeper = large_keeper(server.params(endpoint_override=web.url, max_connections="1"))
        with pytest.raises(raw.nixlBackendError, match="tried 2 times"):
            keeper.move("WRITE", "kept", LARGE)
        server.start()
        eventually(lambda: not server.uploads("kept"))
        assert "DELETE" in [method for method, _, _ in web.seen] and server.get("kept") == b"old"


def test_a_frozen_server_fails_a_long_queue_at_once_and_holds_up_no_release(minio, monkeypatch):
    monkeypatch.setenv("SLUICE_STALL_TIMEOUT", "1")
    keeper = Keeper("OBJ", minio.params(max_connections="2"))
    keeper.move("WRITE", "frozen", 8)
    request = keeper.request("READ", *[(keeper.register("frozen"), 0, 8, 8 * i) for i in range(1000)])
    minio.freeze()
    try:
        keeper.agent.transfer(request)
        keeper.post("READ", "frozen", 8).release()
        with pytest.raises(raw.nixlBackendError, match=r"silent for 1 s.*1000 of 1000"):
            keeper.wait(request)
    finally:
        minio.thaw()
    keeper.agent.transfer(request)
    keeper.wait(request)


def test_an_upload_whose_completion_was_not_heard_of_is_done(minio, relay):
    def fault(request):
        if request.command == "POST" and "?uploadId" in request.path and not lost:
            lost.append(request.relayed_to(minio.port))
            return request.reset() or True

    lost, relay.fault, keeper = [], fault, large_keeper(relay.params)
    keeper.move("WRITE", "unheard", LARGE)
    assert lost[0][0] == 200 and minio.get("unheard") == keeper.pool.tobytes()


def test_a_write_that_may_still_land_does_not_end_as_cancelled(monkeypatch):
    monkeypatch.setenv("SLUICE_STALL_TIMEOUT", "0.5")
    with Web(lambda _: None) as web:
        keeper = Keeper("OBJ", {"bucket": "cache", "endpoint_override": web.url})
        request = keeper.post("WRITE", "key", 8)
        eventually(lambda: web.seen)
        keeper.agent.cancel_xfer(request)
        with pytest.raises(raw.nixlBackendError, match="may still store it"):
            keeper.wait(request)


def test_a_web_server_is_not_taken_for_s3():
    with Web(
        lambda request: request.reply(200, b"" if request.command == "HEAD" else b"<p>Log in</p>")
    ) as web:
        keeper = Keeper("OBJ", {"bucket": "cache", "endpoint_override": web.url})
        for call in (
            lambda: keeper.move("WRITE", "key", 8),
            lambda: keeper.move("READ", "key", 8),
            lambda: keeper.query("key"),
        ):
            with pytest.raises(raw.nixlBackendError, match="is an S3 server"):
                call()
    assert (keeper.pool == pattern(1)).all()


def test_a_throttled_key_fails_alone_while_others_trickle_in(monkeypatch):
    def answer(request):
        if "throttled" in request.path:
            return request.reply(503)
        start = int(request.headers["Range"][6:].partition("-")[0])
        request.reply(
            206, headers=TAG | {"Content-Length": 40 - start, "Content-Range": f"bytes {start}-39/40"}
        )
        for _ in range(10):  # each attempt gets a quarter
            time.sleep(0.04 * ("slow" in request.path))
            request.wfile.write(b"x")
        request.close_connection = True

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "4")
    with Web(answer) as web:
        keeper = Keeper("OBJ", {"bucket": "cache", "endpoint_override": web.url, "max_connections": "2"})
        slow, throttled, queued = (keeper.post("READ", key, 40) for key in ("slow", "throttled", "queued"))
        with pytest.raises(raw.nixlBackendError, match="503"):
            keeper.wait(throttled)
        keeper.wait(queued), keeper.wait(slow)


def test_a_connection_that_is_given_up_midway_leaves_the_programs_descriptors_alone():
    def sockets():
        return {
            fd for fd in os.listdir("/proc/self/fd") if "socket" in os.path.realpath(f"/proc/self/fd/{fd}")
        }

    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        keeper = Keeper(
            "OBJ", {"bucket": "cache", "endpoint_override": f"http://127.0.0.1:{full.getsockname()[1]}"}
        )
        before, request = sockets(), keeper.post("READ", "key", 8)
        eventually(lambda: sockets() - before)
        (number,) = map(int, sockets() - before)
        request.release()
        eventually(lambda: not sockets() - before)
        os.dup2(full.fileno(), number)
        del keeper, request
        os.close(number)


def test_mistakes_are_named_and_secrets_are_not(minio):
    with reserve_port() as closed:
        endpoints = [
            f"http://127.0.0.1:{closed.getsockname()[1]}",
            f"127.0.0.1:{minio.port}",
            "me:hunter2@host",
        ]
        changes = [{"endpoint_override": endpoint} for endpoint in endpoints]
        changes += [
            {"secret_key": "hunter2"},
            {"session_token": "hunter2"},
            {"access_key": "", "secret_key": ""},
        ]
        changes += [{"bucket": name} for name in ("none", "", "s3://cache")] + [
            {"scheme": "ftp"},
            {"ca_bundle": "/none"},
        ]
        source = f"""
            import os, peers
            os.dup2(1, 2)
            for params in {[minio.params(**change) for change in changes]}:
                for call in (lambda it: it.move("WRITE", "key", 8), lambda it: it.query("key")):
                    try:
                        call(peers.Keeper("OBJ", params))
                    except peers.sluice._bindings.nixlBackendError as error:
                        print("raised", error)
        """
        output = run_python(source, NIXL_LOG_LEVEL="TRACE")
    causes = [
        "SignatureDoesNotMatch",
        "InvalidTokenId",
        "NoSuchBucket",
        "has no bucket 'none'",
        "no credentials were found",
    ]
    causes += [
        "tried 3 times",
        "set scheme to http",
        "has a user name",
        "AWS_DEFAULT_BUCKET",
        "bare name",
        "use http or https",
    ]
    assert [cause for cause in [*causes, "read the ca_bundle"] if cause not in output] == []
    assert output.count("raised") == 22 and "hunter2" not in output and minio.SECRET not in output


def test_tls_is_verified_and_a_bucket_can_be_in_the_host_name(tmp_path, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -out public.crt"
    )
    command += " -keyout private.key -addext subjectAltName=IP:127.0.0.1,DNS:cache.s3.localhost"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    monkeypatch.setenv("MINIO_DOMAIN", "s3.localhost")
    with Minio(tmp_path, ca_file=tmp_path / "public.crt") as server:
        params = server.start().params(
            endpoint_override=f"s3.localhost:{server.port}", use_virtual_addressing="true"
        )
        with pytest.raises(raw.nixlBackendError, match=r"certificate.*ca_bundle"):
            Keeper("OBJ", params).move("WRITE", "key", 8)
        Keeper("OBJ", params | {"ca_bundle": str(tmp_path / "public.crt")}).move("WRITE", "key", MIB)
        assert server.get("key") == pattern(1, MIB).tobytes()
