"""`sluice telemetry`: the events of a ring file."""

import argparse
import contextlib
import json
import time

from ._bindings import TelemetryReader

SUMMARY = "take the events out of an agent's telemetry ring file, and print them"


def add_command(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="NIXL_TELEMETRY_DIR, a slash and the agent's name")
    parser.add_argument("-f", "--follow", action="store_true", help="go on until Ctrl-C")
    parser.add_argument("--json", action="store_true", help="print an object on each line")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    reader = TelemetryReader(args.file)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            for name, value in reader.take():
                print(json.dumps({"event": name, "value": value}) if args.json else f"{name} {value}")
            print(end="", flush=True)
            if not args.follow:
                return
            time.sleep(0.05)
