import os
import shutil
import subprocess

import pytest
from peers import Node, Remote

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def near():
    return Node("near", seed=1)


@pytest.fixture
def far(near):
    """A node in another process, whose metadata `near` has loaded."""
    with Remote("far", seed=2) as remote:
        near.connect(remote.contact())
        yield remote


@pytest.fixture
def loopback_only():
    """The prefix that runs a command in a network namespace with nothing but loopback."""
    prefix = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix += ["sh", "-c", f'{shutil.which("ip") or "/sbin/ip"} link set lo up && "$@"', "sh"]
    if subprocess.run([*prefix, "true"]).returncode != 0 and not os.environ.get("CI"):
        pytest.skip("this user may not create namespaces")
    return prefix
