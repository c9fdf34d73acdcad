"""Real metadata stores and a real S3 server on loopback, and servers that misbehave."""

import base64
import contextlib
import http.client
import http.server
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import urllib.request

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from peers import eventually


def reserve_port():
    """A socket that keeps a port of the kernel's choosing for a server, also while that restarts."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class Server:
    process = None

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Etcd(Server):
    def __init__(self, folder, name="one", tls=None):
        """`tls` is the client's ssl context."""
        if not shutil.which("etcd") and not os.environ.get("CI"):
            pytest.skip("there is no etcd: `./dev test` brings Debian's")
        self.name, self.data, self.log = name, folder / name, folder / f"{name}.log"
        self.holders = reserve_port(), reserve_port()
        self.address, peer = (f"127.0.0.1:{holder.getsockname()[1]}" for holder in self.holders)
        self.url, self.peer_url = f"{'https' if tls else 'http'}://{self.address}", f"http://{peer}"
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        self.opener = urllib.request.build_opener(*handlers)

    def launch(self, *options, cluster=()):
        members = ",".join(f"{member.name}={member.peer_url}" for member in cluster or [self])
        command = ["etcd", "--name", self.name, "--data-dir", self.data, "--initial-cluster", members]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", self.peer_url, "--initial-advertise-peer-urls", self.peer_url]
        command += ["--heartbeat-interval", "30", "--election-timeout", "300", *options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def await_ready(self):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(OSError):
                return self.stored_keys() is not None

        eventually(answers)

    def start(self, *options):
        self.launch(*options)
        self.await_ready()
        return self

    def restart_empty(self):
        self.kill()
        shutil.rmtree(self.data)
        self.start()

    def call(self, path, **request):
        body = json.dumps(request, default=lambda value: base64.b64encode(value).decode()).encode()
        with self.opener.open(f"{self.url}/v3/{path}", body, timeout=5) as reply:
            return json.load(reply)

    def stored_keys(self):
        pairs = self.call("kv/range", key=b"\0", range_end=b"\0", keys_only=True).get("kvs", [])
        return [base64.b64decode(pair["key"]).decode() for pair in pairs]


class Minio(Server):
    KEY, SECRET, BUCKET = "tester", "not-a-real-secret", "cache"

    def __init__(self, folder, ca_file=None):
        """With `ca_file`, it speaks TLS with public.crt and private.key in `folder`."""
        if not shutil.which("minio") and not os.environ.get("CI"):
            pytest.skip(
                "there is no S3 server: with micromamba on PATH, `./dev test` brings conda-forge's MinIO"
            )
        self.folder, self.holder = folder, reserve_port()
        self.port = self.holder.getsockname()[1]
        self.url = f"{'https' if ca_file else 'http'}://127.0.0.1:{self.port}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name="us-east-1",
            aws_access_key_id=self.KEY,
            aws_secret_access_key=self.SECRET,
            verify=ca_file and str(ca_file),
            config=Config(proxies={}, retries={"total_max_attempts": 1}),
        )

    def start(self):
        env = {"MINIO_ROOT_USER": self.KEY, "MINIO_ROOT_PASSWORD": self.SECRET}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        command = ["minio", "server", "--address", f"127.0.0.1:{self.port}", "--certs-dir", self.folder]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [*command, self.folder / "data"], env=os.environ | env, stdout=log, stderr=log
            )

        def has_bucket():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            with contextlib.suppress(BotoCoreError, ClientError):
                return self.client.list_buckets()["Buckets"] or self.client.create_bucket(Bucket=self.BUCKET)

        eventually(has_bucket)
        return self

    def params(self, **changes):
        usual = {"bucket": self.BUCKET, "endpoint_override": self.url, "region": "us-east-1"}
        return usual | {"access_key": self.KEY, "secret_key": self.SECRET} | changes

    def put(self, key, data):
        self.client.put_object(Bucket=self.BUCKET, Key=key, Body=bytes(data))

    def get(self, key):
        return self.client.get_object(Bucket=self.BUCKET, Key=key)["Body"].read()

    def uploads(self, key):
        return self.client.list_multipart_uploads(Bucket=self.BUCKET, Prefix=key).get("Uploads", [])


class Web(http.server.ThreadingHTTPServer):
    """Calls answer(request) for each HTTP request, and keeps them all in `seen`."""

    request_queue_size = 128

    class Request(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def serve(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.seen.append((self.command, self.path, self.client_address))
            self.server.answer(self)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = serve

        def reply(self, status, body=b"", headers=(), cut=None):
            """With `cut`, the connection is reset after that many bytes of the body."""
            self.send_response_only(status)
            for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[:cut])
            if cut is not None:
                self.reset()

        def reset(self):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True

        def relayed_to(self, port):
            """The status, body and headers that the server there gives."""
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as upstream:
                upstream.request(self.command, self.path, self.body, dict(self.headers))
                reply = upstream.getresponse()
                headers = [pair for pair in reply.getheaders() if pair[0] != "Transfer-Encoding"]
                return reply.status, reply.read(), headers

        def log_message(self, *_):
            pass

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), self.Request)
        self.answer, self.seen, self.url = answer, [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        if not isinstance(sys.exc_info()[1], OSError | http.client.HTTPException):
            super().handle_error(*_)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class TcpStore(Server):
    """PyTorch's own, in a process of its own."""

    SOURCE = """if True:
        import sys
        from torch.distributed import TCPStore
        port, libuv = map(int, sys.argv[1:])
        store = TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False, use_libuv=bool(libuv))
        print(store.port, flush=True)
        for line in sys.stdin:
            print(int(store.check([line.strip()])), flush=True)
    """

    def __init__(self, libuv):
        self.libuv, self.port = libuv, 0

    def start(self):
        command = [sys.executable, "-c", self.SOURCE, str(self.port), str(int(self.libuv))]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
        self.port = int(self.process.stdout.readline())
        self.address = f"127.0.0.1:{self.port}"
        return self

    def restart_empty(self):
        self.kill()
        self.start()

    def has(self, key):
        print(key, file=self.process.stdin, flush=True)
        return self.process.stdout.readline() == "1\n"


class Impostor:
    """Takes calls, says `noise` to each, and keeps them open."""

    def __init__(self, noise):
        self.listener, self.noise, self.calls = socket.create_server(("127.0.0.1", 0)), noise, []
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.calls.append(self.listener.accept()[0])
                with contextlib.suppress(OSError):
                    self.calls[-1].sendall(self.noise)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        for each in (self.listener, *self.calls):
            each.close()
