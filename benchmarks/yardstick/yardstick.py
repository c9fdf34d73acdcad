#!/usr/bin/env python3
"""Times the same work through two installs of the NIXL Python API, in one run.

    yardstick.py --ours PYTHON --peer PYTHON [--path host mapped tcp file direct] [--json FILE]

Each PYTHON is an interpreter in which `import nixl` and `import numpy` work; either may be left
out. Ours runs with default settings. The peer runs with its defaults and tuned in several
ways; the ratio is its best time for the case / our time. Every transfer case also moves fresh
data and compares every byte. Needs root, unshare and ip: all traffic stays in private namespaces.

Paths: host (two processes, one host), mapped (the same, with memory from sluice.allocate where
the install has it), tcp (two hosts joined by a veth pair), file (POSIX back end, page cache),
direct (POSIX back end, O_DIRECT).
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from worker import POOL

WORKER = str(Path(__file__).with_name("worker.py"))
OTHER_HOST = ["unshare", "--net", "--ipc", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
PATHS = ["host", "mapped", "tcp", "file", "direct"]
SHAPES = "512x16384,4096x8192,32768x2048,1048576x128,268435456x1"
POLLED = {"enable_prog_thread": False}
TUNED = {"UCX_MM_ERROR_HANDLING": "y", "UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
# (initiator's config, target's config, environment); the default comes first.
MEMORY_SETTINGS = [({}, {}, {}), (POLLED, {}, {}), (POLLED, {}, TUNED), (POLLED, POLLED, TUNED)]
FILE_SETTINGS = [{}, {"use_uring": "true"}]
PATIENCE_S = 60
Figure = tuple[float, int | None]  # seconds and bytes, or a share and None


class Process:
    """A worker process; calling an attribute calls the Worker method of that name there."""

    def __init__(
        self, stack: ExitStack, python: str, prefix: Sequence[str] = (), env: dict[str, str] | None = None
    ) -> None:
        self.channel, theirs = Pipe()
        self.child = subprocess.Popen(
            [*prefix, python, WORKER, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,
            start_new_session=True,
            env=os.environ | (env or {}),
        )
        theirs.close()
        stack.callback(self.child.wait)
        stack.callback(os.killpg, self.child.pid, signal.SIGKILL)
        self.result()

    def begin(self, method: str, *args: Any) -> None:
        self.channel.send((method, args))

    def result(self) -> Any:
        if not self.channel.poll(PATIENCE_S):
            raise TimeoutError(f"a worker gave no answer in {PATIENCE_S} s")
        return self.channel.recv()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            self.begin(method, *args)
            return self.result()

        return call


def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


def join_hosts(stack: ExitStack, pid: int) -> None:
    shell(f"ip link add near mtu 9000 type veth peer name far mtu 9000 netns {pid}")
    stack.callback(shell, "ip link del near")
    shell("ip addr add 10.77.0.1/24 dev near && ip link set near up")
    far = "ip link set lo up && ip addr add 10.77.0.2/24 dev far && ip link set far up"
    shell(
        f"nsenter -t {pid} -n -m sh -c '{far} && mount -t tmpfs tmpfs /dev/shm && mount -t sysfs sysfs /sys'"
    )


def checked(
    op: str, near: Any, far: Any, block: int, here: Any, there: Any, transfer: Callable[[], float]
) -> float:
    """Puts fresh data in the source blocks, calls transfer(), and checks what it changed."""
    (source, taken), (sink, filled) = ((far, there), (near, here))[:: 1 if op == "READ" else -1]
    salt = random.getrandbits(62)
    source.stamp(block, taken, salt)
    outside = sink.sum_outside(block, filled)
    result = transfer()
    if not sink.holds(block, filled, salt) or sink.sum_outside(block, filled) != outside:
        raise RuntimeError(f"wrong bytes after {op} {len(here)} x {block} B")
    return result


def block_cases(
    near: Any, far: Any, cases: list[tuple[int, ...]], args: argparse.Namespace
) -> dict[str, Figure]:
    rng = np.random.default_rng(args.seed)
    found: dict[str, Figure] = {}
    for block, count in cases:
        if POOL // block >= 1 << 20:
            found[f"prepare 2 x {POOL // block}, shuffled"] = (near.prepare(block, True), 0)
            found[f"prepare 2 x {POOL // block}, in order"] = (near.prepare(block), 0)
        else:
            near.prepare(block)
        for op in ("READ", "WRITE"):
            seconds = near.scatter(op, block, count, args.seed, args.seconds)
            found[f"{op} {count} x {block} B"] = (seconds, block * count)
            here, there = (rng.choice(POOL // block, count, replace=False).astype(np.int32) for _ in "ab")
            checked(op, near, far, block, here, there, partial(near.move, op, here, there))
    return found


def memory_run(python: str, path: str, setting: Any, args: argparse.Namespace) -> dict[str, Figure]:
    near_config, far_config, env = setting
    with ExitStack() as stack:
        near = Process(stack, python, env=env)
        far = Process(stack, python, OTHER_HOST if path == "tcp" else (), env)
        if path == "tcp":
            join_hosts(stack, far.child.pid)
        near_base, far_base = near.allocate(1, path == "mapped"), far.allocate(2, path == "mapped")
        near_metadata, start_s = near.start("near", near_config)
        far_metadata, _ = far.start("far", far_config)
        if far_config == POLLED:
            far.poll_between_calls()
        found: dict[str, Figure] = {
            "start to first byte": (start_s + near.connect("far", far_metadata, far_base), 0)
        }
        for op in ("READ", "WRITE"):
            for case, pause in (("reposted", 0), ("after 5 ms idle", 0.005)):
                repost = partial(near.repost, op, 64, args.seconds, pause)
                found[f"{op} 64 B, {case}"] = (checked(op, near, far, 64, [0], [0], repost), 0)
        found |= block_cases(near, far, args.shapes, args)
        time.sleep(0.1)
        if (got := far.take_notifs("near")) != near.count_sent():
            raise RuntimeError(f"{got} of {near.count_sent()} notifications arrived")
        if far_config != POLLED:
            found["idle CPU of the target"] = (far.idle_cpu(args.seconds), None)
        far.add_peer("near", near_metadata, near_base)
        far.begin("echo")
        found["notification round trip"] = (near.ping(args.seconds), 0)
        far.result()
        return found


def file_run(python: str, path: str, params: Any, args: argparse.Namespace) -> dict[str, Figure]:
    with ExitStack() as stack:
        near = Process(stack, python)
        near.allocate(1)
        near.start("near", {"backends": []}, ("POSIX", params))
        near.open_file(str(Path(args.dir) / f"yardstick-{os.getpid()}"), path == "direct")
        whole_pages = [shape for shape in args.shapes if shape[0] % 4096 == 0]
        file = SimpleNamespace(stamp=near.file_stamp, holds=near.file_holds, sum_outside=lambda *_: None)
        return block_cases(near, file, whole_pages, args)


def measure(path: str, args: argparse.Namespace) -> dict[str, dict[str, Figure]]:
    """{case: {column: (seconds, bytes)}}, each the median over rounds."""
    run, settings = (file_run, FILE_SETTINGS) if path in ("file", "direct") else (memory_run, MEMORY_SETTINGS)
    entries = [(["ours"], args.ours, settings[0])] if args.ours else []
    if args.peer:
        entries += [(["default", "best"], args.peer, settings[0])]
        entries += [(["best"], args.peer, setting) for setting in settings[1:]]
    results: dict[int, list[dict[str, Figure]]] = {n: [] for n in range(len(entries))}
    table: dict[str, dict[str, Figure]] = {}
    for _ in range(args.rounds):
        for n in list(results):
            columns, python, setting = entries[n]
            try:
                results[n].append(run(python, path, setting, args))
            except TimeoutError:
                if columns != ["best"]:
                    raise
                print(f"{path}: the peer hung with {setting}, so that setting is left out", file=sys.stderr)
                del results[n]
    for n, runs in results.items():
        columns = entries[n][0]
        for case, (_, size) in runs[0].items():
            figure, row = (statistics.median(r[case][0] for r in runs), size), table.setdefault(case, {})
            for column in columns:
                row[column] = min(figure, row.get(column, figure), key=lambda f: f[0])
    return table


def show(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    value, size = figure
    if size is None:
        return f"{value:.1%}"
    return f"{size / value / 1e9:.2f} GB/s" if size else f"{value * 1e6:.1f} us"


def shapes(text: str) -> list[tuple[int, ...]]:
    return [tuple(int(n) for n in shape.split("x")) for shape in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ours")
    parser.add_argument("--peer")
    parser.add_argument("--path", nargs="+", default=["host", "mapped", "tcp"], choices=PATHS)
    parser.add_argument(
        "--shapes", type=shapes, default=SHAPES, help="BYTESxCOUNT,...; BYTES a multiple of 8"
    )
    parser.add_argument("--seconds", type=float, default=0.4, help="time for each case")
    parser.add_argument("--rounds", type=int, default=1, help="3 or more for a figure to publish")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dir", default=tempfile.gettempdir(), help="where the 1 GiB file goes")
    parser.add_argument("--json")
    args = parser.parse_args()
    if not (args.ours or args.peer):
        parser.error("give --ours, --peer or both")
    if "YARDSTICK_INSIDE" not in os.environ:
        command = ["unshare", "--net", "--mount", sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {"YARDSTICK_INSIDE": "1"})
    shell("ip link set lo up && mount -t sysfs sysfs /sys")

    rows, line = [], "{:7}{:36}{:>14}{:>14}{:>14}{:>8}".format
    print(line("path", "case", "ours", "peer default", "peer best", "ratio"))
    for path in args.path:
        for case, row in measure(path, args).items():
            ours, default, best = (row.get(column) for column in ("ours", "default", "best"))
            ratio = best[0] / ours[0] if ours and best and ours[1] is not None else None
            rows.append({"path": path, "case": case, **row, "ratio": ratio})
            print(
                line(path, case, show(ours), show(default), show(best), f"{ratio:.2f}" if ratio else "-"),
                flush=True,
            )
    if args.json:
        Path(args.json).write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
