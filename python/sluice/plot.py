"""`sluice plot`: benchmark results as curves of bandwidth and latency."""

import argparse
import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SUMMARY = "draw the results of nixlbench or of the yardstick as curves of bandwidth and latency"


class Point(NamedTuple):
    block: int
    batch: int
    gigabytes_a_second: float
    block_microseconds: float


def add_command(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        help="nixlbench's JSON, CSV or table (NIXL's too), or the yardstick's JSON",
    )
    add(
        "-o", "--output", type=Path, default=Path("sluice.png"), help="PNG, SVG or PDF (default: %(default)s)"
    )
    add("--title", default="")
    add("--only", default="", metavar="TEXT", help="draw the curves whose names have this in them")
    parser.set_defaults(run=run)


def _from_yardstick(rows: list[dict[str, object]]) -> Iterator[tuple[str, Point]]:
    for row in rows:
        match str(row["case"]).split():
            case [op, batch, "x", block, "B"]:
                for column, name in (("ours", "Sluice"), ("best", "NIXL's best")):
                    if isinstance(figure := row.get(column), list):
                        seconds, size = figure
                        point = Point(
                            int(block), int(batch), size / seconds / 1e9, seconds * 1e6 / int(batch)
                        )
                        yield f"{name}, {row['path']} {op}", point


def _from_table(lines: list[str]) -> Iterator[Point]:
    for fields in map(str.split, lines):
        if len(fields) in (10, 12) and fields[0].isdecimal() and fields[1].isdecimal():
            block, speed = int(fields[0]), float(fields[2])
            # The table's own latency has one decimal, which is 0.0 for small blocks.
            yield Point(block, int(fields[1]), speed, float(fields[-7]) or block / speed / 1e3)


def _curves(path: Path) -> dict[str, list[Point]]:
    text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    curves: dict[str, list[Point]] = defaultdict(list)
    if text.startswith("["):
        for name, point in _from_yardstick(json.loads(text)):
            curves[name].append(point)
        return curves
    if text.startswith(("{", "block_bytes,")):
        rows = json.loads(text)["results"] if text[0] == "{" else csv.DictReader(text.splitlines())
        points = [
            Point(
                int(row["block_bytes"]),
                int(row["batch"]),
                float(row["gigabytes_per_second"]),
                float(row["block_latency_us"]),
            )
            for row in rows
        ]
    else:
        points = list(_from_table(text.splitlines()))
    one_batch_each = len({point.block for point in points}) == len(points)
    for point in points:
        curves[path.stem if one_batch_each else f"{path.stem}, batch {point.batch}"].append(point)
    return curves


def _read(path: Path) -> dict[str, list[Point]]:
    try:
        curves = _curves(path)
    except OSError as error:
        raise RuntimeError(f"cannot read {path}: {error.strerror}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise RuntimeError(f"{path} is not a result file: {error!r}") from None
    if not curves:
        raise RuntimeError(f"{path} holds no results")
    return curves


def _size(count: float, _: object = None) -> str:
    unit = max(min(int(count).bit_length() - 1, 30), 0) // 10
    return f"{count / 1024**unit:g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"


def run(args: argparse.Namespace) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise RuntimeError("drawing needs matplotlib: pip install 'sluice[plot]'") from None
    curves: dict[str, list[Point]] = {}
    for path in args.files:
        for name, points in _read(path).items():
            if args.only.lower() in name.lower():
                curves[f"{name} ({path})" if name in curves else name] = sorted(points)
    if not curves:
        raise RuntimeError(f"no curve has {args.only!r} in its name")

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    figure.suptitle(args.title, parse_math=False)
    bandwidth, latency = figure.subplots(1, 2)
    colours: dict[str, str] = {}
    lines = []
    for name, points in curves.items():
        # The two libraries share a colour for the same case.
        case = name.removeprefix("Sluice, ").removeprefix("NIXL's best, ")
        colour = colours.setdefault(case, f"C{len(colours)}")
        blocks, _, speeds, times = zip(*points, strict=True)
        style = "x--" if name.startswith("NIXL's") else "o-"
        lines += bandwidth.plot(blocks, speeds, style, color=colour)
        latency.plot(blocks, times, style, color=colour)
    bandwidth.set(ylabel="GB/s", ylim=0, title="Bandwidth")
    latency.set(ylabel="µs", yscale="log", title="Latency for each block")
    latency.yaxis.set_major_formatter("{x:g}")
    for axes in (bandwidth, latency):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(_size)
        axes.set_xlabel("Block size")
        axes.grid(alpha=0.3)
    for label in figure.legend(lines, list(curves), loc="outside right center").get_texts():
        label.set_parse_math(False)
    try:
        figure.savefig(args.output, dpi=110)
    except (OSError, ValueError) as error:
        raise RuntimeError(f"cannot write {args.output}: {error}") from None
    print(f"Drew {len(curves)} curves in {args.output}")
