"""Each of several processes finds the next through a metadata service, and reads a greeting from it.

With listeners, from port 8888 on (across hosts, also give --next-host and set SLUICE_SECRET):
    python find_peers.py --rank 0 & python find_peers.py --rank 1
With etcd:
    export NIXL_ETCD_ENDPOINTS=localhost:2379; python find_peers.py --rank 0 & python find_peers.py --rank 1
With the TCPStore that torchrun starts:
    torchrun --standalone --nproc-per-node 2 find_peers.py
"""

import argparse
import os
import time

from nixl._api import nixl_agent, nixl_agent_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rank", type=int, default=os.environ.get("RANK", "0"))
    parser.add_argument("--ranks", type=int, default=os.environ.get("WORLD_SIZE", "2"))
    parser.add_argument("--next-host", default="localhost")
    args = parser.parse_args()
    following, preceding = (args.rank + 1) % args.ranks, (args.rank - 1) % args.ranks

    service = "etcd" if os.environ.get("NIXL_ETCD_ENDPOINTS") else "listeners"
    if service != "etcd" and "MASTER_PORT" in os.environ:
        os.environ["NIXL_TCPSTORE_ENDPOINT"] = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
        service = "the TCPStore"
    config = nixl_agent_config(enable_listen_thread=service == "listeners", listen_port=8888 + args.rank)
    agent = nixl_agent(f"rank{args.rank}", config)
    ours, theirs = (
        memoryview(bytearray(f"hello from rank {args.rank}".ljust(32), "ascii")),
        memoryview(bytearray(32)),
    )
    agent.register_memory([ours, theirs])

    # A ring needs both neighbours: one to read from, and one to tell where to read.
    if service == "listeners":
        agent.send_local_metadata(args.next_host, 8888 + following)
        agent.fetch_remote_metadata(f"rank{following}", args.next_host, 8888 + following)
    else:
        agent.send_local_metadata()
        for rank in (following, preceding):
            agent.fetch_remote_metadata(f"rank{rank}")
    while not all(agent.check_remote_metadata(f"rank{rank}") for rank in (following, preceding)):
        time.sleep(0.001)

    def take(rank: int, tag: bytes) -> bytes:
        while True:
            for message in agent.update_notifs().get(f"rank{rank}", []):
                if message.startswith(tag):
                    return message[len(tag) :]
            time.sleep(0.001)

    agent.send_notif(f"rank{preceding}", b"at" + agent.get_serialized_descs(agent.get_xfer_descs(ours)))
    remote = agent.deserialize_descs(take(following, b"at"))
    request = agent.initialize_xfer("READ", agent.get_xfer_descs(theirs), remote, f"rank{following}", b"read")
    agent.transfer(request)
    agent.wait_xfer(request)
    print(
        f"rank {args.rank} read {theirs.tobytes().decode().strip()!r} from a peer found through {service}\n",
        end="",
    )
    take(preceding, b"read")  # our greeting must stay until it has been read


if __name__ == "__main__":
    main()
