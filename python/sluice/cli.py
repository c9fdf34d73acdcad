"""The `sluice` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import metadata

from . import demo, doctor, plot, telemetry, top


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="sluice", description="Moves KV caches between processes and hosts."
    )
    parser.add_argument("--version", action="version", version=f"sluice {metadata.version('sluice')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (demo, doctor, plot, telemetry, top):
        name = command.__name__.rpartition(".")[2]
        command.add_command(commands.add_parser(name, help=command.SUMMARY, description=command.SUMMARY))
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    except Exception as error:
        # Sluice's own errors name their cause and need no traceback.
        if not isinstance(error, RuntimeError) and type(error).__module__ != "sluice._bindings":
            raise
        print(f"sluice: {error}", file=sys.stderr)
        return 1
    return 0
