"""Offloads the chunks of a paged KV cache to files and to S3, and restores them into other pages.

    python offload.py --folder /mnt/nvme
    AWS_ENDPOINT_URL=http://localhost:9000 python offload.py --bucket cache

For S3 it takes the keys from wherever AWS's tools do. Its chunks stay, so a second run finds them.
"""

import argparse
import contextlib
import hashlib
import time

import numpy as np
from numpy.typing import NDArray

from nixl._api import nixl_agent, nixl_agent_config
from nixl._bindings import nixlBackendError

PAGE_BYTES, PAGES_A_CHUNK, CHUNKS = 32 << 10, 64, 16


class Tier:
    """A folder or a bucket. Each chunk is one file or object, whose pages lie anywhere in the cache."""

    def __init__(self, agent: nixl_agent, cache: NDArray[np.uint8], backend: str, prefix: str) -> None:
        self.agent, self.base, self.backend, self.prefix = agent, cache.ctypes.data, backend, prefix
        self.kind = "FILE" if backend == "POSIX" else "OBJ"

    def has(self, names: list[str]) -> list[bool]:
        asked = [(0, 0, 0, self.prefix + name) for name in names]
        return [found is not None for found in self.agent.query_memory(asked, self.backend, self.kind)]

    def move(self, op: str, chunks: dict[str, NDArray[np.int64]]) -> list[str]:
        """Moves all the chunks in one request, and gives the names of those that arrived whole."""
        if not chunks:
            return []
        agent, mode = self.agent, "rw,create:" if self.kind == "FILE" else ""
        targets = [(0, 0, device, mode + self.prefix + name) for device, name in enumerate(chunks)]
        local, remote = [], []
        for device, pages in enumerate(chunks.values()):
            local += [(self.base + page * PAGE_BYTES, PAGE_BYTES, 0) for page in pages.tolist()]
            remote += [(number * PAGE_BYTES, PAGE_BYTES, device) for number in range(len(pages))]
        registered = agent.register_memory(targets, self.kind)
        request = agent.initialize_xfer(
            op, agent.get_xfer_descs(local, "DRAM"), agent.get_xfer_descs(remote, self.kind), agent.name
        )
        agent.transfer(request)
        # A chunk that is missing, or was cut short, is a cache miss and spoils none of the others.
        with contextlib.suppress(*([nixlBackendError] if op == "READ" else [])):
            agent.wait_xfer(request)
        completed = np.reshape(agent.get_completed_descs(request), (len(chunks), -1))
        agent.release_xfer_handle(request)
        agent.deregister_memory(registered)
        return [name for name, pages in zip(chunks, completed, strict=True) if pages.all()]


def round_trip(tier: Tier, cache: NDArray[np.uint8]) -> None:
    places = np.random.default_rng(1).permutation(len(cache)).reshape(-1, PAGES_A_CHUNK)
    old = {hashlib.sha256(cache[pages]).hexdigest(): pages for pages in places[:CHUNKS]}
    new = dict(zip([*old, "evicted"], places[CHUNKS:], strict=True))

    began = time.perf_counter()
    missing = {name: old[name] for name, there in zip(old, tier.has(list(old)), strict=True) if not there}
    stored = tier.move("WRITE", missing)
    print(f"{tier.backend}: stored {len(stored)} of {len(old)} chunks in {time.perf_counter() - began:.3f} s")

    began = time.perf_counter()
    restored = tier.move("READ", new)
    seconds = time.perf_counter() - began
    print(f"{tier.backend}: restored {len(restored)} of {len(new)} chunks in {seconds:.3f} s")
    for name in restored:
        assert (cache[new[name]] == cache[old[name]]).all()
        cache[new[name]] = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder")
    parser.add_argument("--bucket")
    args = parser.parse_args()
    if not (args.folder or args.bucket):
        parser.error("give --folder, --bucket or both")

    cache = np.random.default_rng(0).integers(
        0, 256, ((2 * CHUNKS + 1) * PAGES_A_CHUNK, PAGE_BYTES), np.uint8
    )
    agent, tiers = nixl_agent("offload", nixl_agent_config(backends=[])), []
    if args.folder:
        agent.create_backend("POSIX")
        tiers.append(Tier(agent, cache, "POSIX", f"{args.folder}/"))
    if args.bucket:
        agent.create_backend("OBJ", {"bucket": args.bucket})
        tiers.append(Tier(agent, cache, "OBJ", "offload-example/"))
    agent.register_memory([(cache.ctypes.data, cache.nbytes, 0, "")], "DRAM")
    for tier in tiers:
        round_trip(tier, cache)


if __name__ == "__main__":
    main()
