import os
import shutil
import subprocess

import pytest
from peers import Node, Remote
from servers import Etcd, Minio

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull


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
def etcd(tmp_path, monkeypatch):
    """A running server, which agents made from now on use."""
    with Etcd(tmp_path) as server:
        monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", server.start().url)
        yield server


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """One server for all the tests that leave it running."""
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server.start()


@pytest.fixture
def two_hosts(loopback_only):
    """The prefix that runs a shell script on one host, where `there COMMAND` runs on another."""
    set_up = """
        PATH=$PATH:/usr/sbin:/sbin; set -e
        mount -t tmpfs tmpfs /run; ip netns add there
        there() { ip netns exec there "$@"; }
        ip link add link0 type veth peer name link0 netns there
        ip address add 10.77.0.1/24 dev link0; ip link set link0 up
        there ip address add 10.77.0.2/24 dev link0; there ip link set link0 up; there ip link set lo up
        eval "$0"
    """
    return [*loopback_only, "bash", "-c", set_up]


@pytest.fixture
def loopback_only():
    """The prefix that runs a command in a network namespace with nothing but loopback."""
    prefix = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    prefix += ["sh", "-c", f'{shutil.which("ip") or "/sbin/ip"} link set lo up && "$@"', "sh"]
    if subprocess.run([*prefix, "true"]).returncode != 0 and not os.environ.get("CI"):
        pytest.skip("this user may not create namespaces")
    return prefix
