"""Times the storage back ends beside other clients, taking turns in one run.

storage.py disk   O_DIRECT on one file, beside fio
storage.py s3     a MinIO server on loopback, beside boto3, and s5cmd if it is on the PATH
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sluice
from nixl._api import nixl_agent, nixl_agent_config

GIB = 1 << 30
BUCKET = "bench"


class Keeper:
    def __init__(self, backend: str, params: dict[str, str]) -> None:
        self.agent = nixl_agent("keeper", nixl_agent_config(backends=[]))
        self.agent.create_backend(backend, params)
        self.kind = "FILE" if backend == "POSIX" else "OBJ"
        self.pool = np.frombuffer(sluice.allocate(GIB), np.uint8)
        self.pool[:] = np.random.PCG64(1).random_raw(GIB // 8).view(np.uint8)
        self.agent.register_memory([(self.pool.ctypes.data, GIB, 0, "")], "DRAM")

    def move(self, op: str, targets: list[str], blocks: Any) -> None:
        """Each block is the number of a target, an offset there, a length and an offset in the pool."""
        agent, table = self.agent, np.array(blocks, np.uint64)
        registered = agent.register_memory([(0, 0, i, text) for i, text in enumerate(targets)], self.kind)
        local = np.column_stack([table[:, 3] + self.pool.ctypes.data, table[:, 2], 0 * table[:, 0]])
        remote = agent.get_xfer_descs(np.ascontiguousarray(table[:, [1, 2, 0]]), self.kind)
        request = agent.initialize_xfer(op, agent.get_xfer_descs(local, "DRAM"), remote, agent.name)
        agent.transfer(request)
        agent.wait_xfer(request)
        agent.deregister_memory(registered)


def fio(path: Path, op: str, block: int, engine: str, depth: int, jobs: int) -> float:
    command = (
        f"fio --name=a --direct=1 --rw=rand{op.lower()} --bs={block} --ioengine={engine} --iodepth={depth}"
    )
    command += f" --numjobs={jobs} --group_reporting --runtime=500ms --time_based --output-format=json"
    output = subprocess.run([*command.split(), f"--filename={path}"], check=True, capture_output=True).stdout
    return float(json.loads(output)["jobs"][0][op.lower()]["bw_bytes"]) / 1e9


def disk(folder: Path, rounds: int) -> None:
    keeper, path, rng = Keeper("POSIX", {}), folder / "file", np.random.default_rng(1)
    keeper.move("WRITE", [f"rw,create,direct:{path}"], [(0, 0, GIB, 0)])

    def with_sluice(op: str, block: int, count: int) -> float:
        times: list[float] = []
        while sum(times) < 0.5:
            there, here = (rng.choice(GIB // block, count, replace=False) * block for _ in "ab")
            blocks, began = np.column_stack([0 * here, there, 0 * here + block, here]), time.perf_counter()
            keeper.move(op, [f"rw,direct:{path}"], blocks)
            times.append(time.perf_counter() - began)
        return block * count * len(times) / sum(times) / 1e9

    settings = [
        ("io_uring", 32, 1),
        ("io_uring", 256, 1),
        ("io_uring", 128, 2),
        ("libaio", 256, 1),
        ("psync", 1, 32),
    ]
    print(f"{'GB/s':28}{'Sluice':>8}{'fio':>8}  at its best")
    for block, count in ((4096, 8192), (32768, 2048), (1 << 20, 128)):
        for op in ("READ", "WRITE"):
            # Chosen first and then timed afresh, since the best of several noisy figures is mostly noise.
            trials = [[fio(path, op, block, *each) for each in settings] for _ in range(2)]
            best = settings[np.argmax(np.sum(trials, axis=0))]
            turns = [(with_sluice(op, block, count), fio(path, op, block, *best)) for _ in range(3 * rounds)]
            ours, theirs = np.median(turns, axis=0)
            case = f"{op} {count} x {block} B"
            print(f"{case:28}{ours:8.2f}{theirs:8.2f}  {best}")


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[int]:
    """Gives its process id, and points AWS's variables at it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    os.environ.update(
        dict.fromkeys(
            ["MINIO_ROOT_USER", "MINIO_ROOT_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
            "benchmark",
        ),
        AWS_ENDPOINT_URL=f"http://{address}",
        S3_ENDPOINT_URL=f"http://{address}",
        AWS_REGION="us-east-1",
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
    )
    command = ["minio", "server", "--address", address, "--certs-dir", str(folder), str(folder / "data")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            time.sleep(3)
            yield server.pid
        finally:
            server.kill()


def costs(server: int, step: Callable[[], object]) -> list[float]:
    """Seconds of wall time, of this process and its children, and of the server."""

    def now() -> list[float]:
        ticks = Path(f"/proc/{server}/stat").read_text().split()[13:15]
        ours = sum(
            sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        return [time.perf_counter(), ours, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")]

    before = now()
    step()
    return [after - earlier for after, earlier in zip(now(), before, strict=True)]


def s3(folder: Path, rounds: int) -> None:
    import boto3
    from botocore.config import Config

    with minio(folder) as server, tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        config = Config(max_pool_connections=64, proxies={}, request_checksum_calculation="when_required")
        client = boto3.client("s3", config=config.merge(Config(s3={"payload_signing_enabled": False})))
        client.create_bucket(Bucket=BUCKET)
        keeper = Keeper("OBJ", {"bucket": BUCKET})
        pool, digest = keeper.pool.data, keeper.pool.view(np.uint64).sum()

        def with_boto3(op: str, keys: list[str], size: int, threads: int) -> None:
            step = min(size, 16 << 20)
            upload = (
                client.create_multipart_upload(Bucket=BUCKET, Key=keys[0])
                if op == "WRITE" and step < size
                else None
            )

            def one(at: int) -> Any:
                where: dict[str, Any] = {"Bucket": BUCKET, "Key": keys[at // size]}
                if op == "READ":
                    reply = client.get_object(**where, Range=f"bytes={at % size}-{at % size + step - 1}")
                    pool[at : at + step] = reply["Body"].read()
                elif upload:
                    where |= {"UploadId": upload["UploadId"], "PartNumber": at // step + 1}
                    reply = client.upload_part(**where, Body=bytes(pool[at : at + step]))
                    return {"PartNumber": at // step + 1, "ETag": reply["ETag"]}
                else:
                    client.put_object(**where, Body=bytes(pool[at : at + step]))

            with ThreadPoolExecutor(threads) as executor:
                parts = list(executor.map(one, range(0, size * len(keys), step)))
            if upload:
                client.complete_multipart_upload(
                    Bucket=BUCKET, Key=keys[0], UploadId=upload["UploadId"], MultipartUpload={"Parts": parts}
                )

        def with_s5cmd(op: str, parts: int, mebibytes: int) -> None:
            ends = (
                [f"s3://{BUCKET}/large", "/dev/null"]
                if op == "READ"
                else [f"{scratch}/large", f"s3://{BUCKET}/large"]
            )
            tuning = ["-c", str(parts), "-p", str(mebibytes)]
            command = ["s5cmd", *(["cat", *tuning, ends[0]] if op == "READ" else ["cp", *tuning, *ends])]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

        Path(scratch, "large").write_bytes(pool)
        print(f"{'':28}{'':20}{'GB/s':>8}  CPU seconds a GB: client, server")
        for keys, size in (([f"small/{i}" for i in range(1000)], 256 << 10), (["large"], GIB)):
            for op in ("WRITE", "READ"):
                blocks = [(i, 0, size, i * size) for i in range(len(keys))]
                runs: dict[str, Callable[[], object]] = {"Sluice": partial(keeper.move, op, keys, blocks)}
                runs |= {f"boto3, {n} threads": partial(with_boto3, op, keys, size, n) for n in (2, 8, 32)}
                if size == GIB and shutil.which("s5cmd"):
                    runs |= {
                        f"s5cmd, {n} x {mib} MiB": partial(with_s5cmd, op, n, mib)
                        for n, mib in ((5, 50), (16, 16))
                    }
                taken = [[costs(server, run) for run in runs.values()] for _ in range(rounds)]
                for name, figures in zip(runs, zip(*taken, strict=True), strict=True):
                    wall, ours, theirs = (
                        statistics.median(each) / (size * len(keys) / 1e9)
                        for each in zip(*figures, strict=True)
                    )
                    case = f"{op} {len(keys)} x {size} B"
                    print(f"{case:28}{name:20}{1 / wall:8.2f}{ours:8.2f}{theirs:8.2f}", flush=True)
        assert keeper.pool.view(np.uint64).sum() == digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("store", choices=["disk", "s3"])
    parser.add_argument("--dir", help="where the files go")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory(dir=args.dir) as folder:
        {"disk": disk, "s3": s3}[args.store](Path(folder), args.rounds)


if __name__ == "__main__":
    main()
