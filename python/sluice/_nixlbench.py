"""The `nixlbench` command. The program lies in this package, beside the modules that it loads."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("nixlbench"), ["nixlbench", *sys.argv[1:]])
