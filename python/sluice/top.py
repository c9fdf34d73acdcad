"""`sluice top`: what the agents of this host are doing."""

import argparse
import contextlib
import itertools
import os
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

from . import _bindings

SUMMARY = "show the agents on this host that have telemetry on, live"

COLUMNS = "{:>8}  {:28}{:>12}{:>12}{:>12}{:>12}{:>8}{:>8}{:>11}"
HEADINGS = ("PID", "AGENT", "READ/s", "WRITE/s", "REQUESTS/s", "MEAN TIME", "ERRORS", "STALLS", "RECONNECTS")
MOST_PEERS = 5
Agents = dict[int, dict[str, Any]]  # snapshots with their pid, by instance


def _seconds(text: str) -> float:
    if not 0.5 <= float(text) <= 86400:
        raise argparse.ArgumentTypeError("use 0.5 seconds or more, as agents report no more often")
    return float(text)


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-d", "--interval", type=_seconds, default=1, help="seconds (default: %(default)s)")
    parser.add_argument("-n", "--frames", type=int, help="stop after so many (default: 1 without a terminal)")
    parser.set_defaults(run=run)


def _descriptors() -> Iterator[tuple[int, str]]:
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            yield from ((int(pid), f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd"))


def _look() -> Agents:
    agents = {}
    for pid, path in _descriptors():
        with contextlib.suppress(OSError):
            if os.readlink(path).startswith(f"/memfd:{_bindings._BOARD_NAME} ") and (
                found := _bindings._snapshot_in(path)
            ):
                agents[found["id"]] = found | {"pid": pid}
    return agents


def _scaled(value: float, units: list[str]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.3g} {units[0]}".rstrip()


def _printable(name: str, width: int) -> str:
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)
    return text if len(text) <= width else text[: width - 3] + "..."


def _rows(now: dict[str, Any], before: dict[str, Any]) -> Iterator[str]:
    seconds = now["time"] - before["time"] or 1  # an idle agent reports rarely

    def grown(*keys: str) -> int:
        new, old = now, before
        for key in keys[:-1]:
            new, old = new[key], old.get(key, {})
        return max(int(new[keys[-1]] - old.get(keys[-1], 0)), 0)

    def speed(*keys: str) -> str:
        return _scaled(grown(*keys) / seconds, ["B", "kB", "MB", "GB", "TB"])

    sums = now["sums"]
    requests = grown("sums", "agent_rx_requests_num") + grown("sums", "agent_tx_requests_num")
    yield COLUMNS.format(
        now["pid"],
        _printable(now["name"], 28),
        speed("sums", "agent_rx_bytes"),
        speed("sums", "agent_tx_bytes"),
        _scaled(requests / seconds, ["", "k", "M"]),
        _scaled(grown("sums", "agent_xfer_time") / requests, ["us", "ms", "s"]) if requests else "-",
        sum(count for name, count in sums.items() if name.startswith("agent_err_")),
        sums["stalls"],
        sums["reconnects"],
    )
    for kind, word in (("paths", "over"), ("peers", "with")):
        moved = {name: grown(kind, name, "read") + grown(kind, name, "write") for name in now[kind]}
        for name in sorted(moved, key=moved.__getitem__, reverse=True)[:MOST_PEERS]:
            mishaps = [now[kind][name][mishap] or "" for mishap in ("stalls", "reconnects")]
            if moved[name] or any(mishaps):
                label = f"  {word} {_printable(name, 21)}"
                yield COLUMNS.format(
                    "", label, speed(kind, name, "read"), speed(kind, name, "write"), "", "", "", *mishaps
                ).rstrip()


def _frame(now: Agents, before: Agents) -> list[str]:
    if not now:
        return [
            "No agent that this user may look into has telemetry on. Start one with NIXL_TELEMETRY_ENABLE=y."
        ]
    lines = [COLUMNS.format(*HEADINGS)]
    for instance, agent in sorted(now.items(), key=lambda item: (item[1]["pid"], item[1]["name"])):
        lines += _rows(agent, before.get(instance, agent))
    return lines


def run(args: argparse.Namespace) -> None:
    live = sys.stdout.isatty()
    before = _look()
    with contextlib.suppress(KeyboardInterrupt):
        for _ in itertools.count() if live and args.frames is None else range(args.frames or 1):
            time.sleep(args.interval)
            now = _look()
            lines = _frame(now, before)
            if live:
                columns, rows = shutil.get_terminal_size()
                lines = [line[:columns] for line in lines[: rows - 1]]
            print("\x1b[H\x1b[J" * live + "\n".join(lines), flush=True)
            before = now
