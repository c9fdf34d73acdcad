"""`sluice demo`: the hand-over of a KV cache in disaggregated serving."""

import argparse
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np

from . import nixl_agent
from ._paged_cache import CacheShape, PagedCache

SUMMARY = "hand a paged KV cache from a prefill process to a decode process, and check every byte"

# Layers, KV heads and the size of a head.
MODELS = {
    "llama-3.1-8b": (32, 8, 128),
    "llama-3.1-70b": (80, 8, 128),
    "qwen2.5-7b": (28, 4, 128),
    "distilgpt2": (6, 12, 64),
}
VALUE_BYTES = {"fp8": 1, "fp16": 2, "bf16": 2, "fp32": 4, "float16": 2, "bfloat16": 2, "float32": 4}
MEMORY_LABELS = {"ordinary": "ordinary memory", "allocate": "sluice.allocate"}
ROUNDS = 12


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_command(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", type=str.lower, choices=MODELS, default="llama-3.1-8b", help="default: %(default)s")
    add("--layers", type=_positive, help="instead of the model's")
    add("--kv-heads", type=_positive, help="instead of the model's")
    add("--head-dim", type=_positive, help="instead of the model's")
    add("--dtype", type=str.lower, choices=VALUE_BYTES, default="bf16", help="default: %(default)s")
    add("--block-size", type=_positive, default=16, help="tokens in a block (default: %(default)s)")
    add("--tokens", type=_positive, default=2048, help="tokens in the prompt (default: %(default)s)")
    add("--memory", type=str.lower, choices=MEMORY_LABELS, help="only this kind (default: both)")
    parser.set_defaults(run=run)


def _prefill(decode: Connection, shape: CacheShape, allocated: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the decode process ends this one
    cache = PagedCache(shape, allocated, seed=1)
    cache.prefill()
    agent = nixl_agent("prefill")
    agent.register_memory(cache.memory)
    decode.send((agent.get_agent_metadata(), cache.descriptors(), cache.request_blocks()))
    decode.poll(None)  # the target makes no call while it is read from


def _median_seconds(step: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _hand_over(shape: CacheShape, allocated: bool) -> tuple[float, str]:
    """Plays the decode process. Gives the seconds that a request takes, and its path."""
    agent = nixl_agent("decode")
    context = multiprocessing.get_context("spawn")
    channel, theirs = context.Pipe()
    prefill = context.Process(target=_prefill, args=(theirs, shape, allocated))
    prefill.start()
    theirs.close()
    try:
        cache = PagedCache(shape, allocated, seed=2)
        agent.register_memory(cache.memory)
        try:
            metadata, their_cache, their_blocks = channel.recv()
        except EOFError:
            raise RuntimeError("the prefill process ended before it had a cache to offer") from None
        local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", cache.descriptors(), "DRAM")
        remote = agent.prep_xfer_dlist(agent.add_remote_agent(metadata), their_cache, "DRAM")
        our_blocks = cache.request_blocks()

        def read() -> str:
            request = agent.make_prepped_xfer("READ", local, our_blocks, remote, their_blocks, b"read")
            agent.transfer(request)
            agent.wait_xfer(request)
            return agent.explain_xfer(request)

        seconds = _median_seconds(read)
        cache.blocks.fill(0)
        path = read()
        if not cache.holds_request_alone():
            raise RuntimeError("the cache arrived with wrong bytes")
        return seconds, path
    finally:
        prefill.kill()
        prefill.join()


def _report(label: str, size: int, seconds: float, note: str) -> None:
    print(f"{label:16}{size / seconds / 1e9:7.2f} GB/s{seconds * 1e3:9.3f} ms   {note}", flush=True)


def run(args: argparse.Namespace) -> None:
    layers, kv_heads, head_dim = MODELS[args.model]
    shape = CacheShape(
        args.layers or layers,
        args.kv_heads or kv_heads,
        args.head_dim or head_dim,
        VALUE_BYTES[args.dtype],
        args.block_size,
        args.tokens,
    )
    size = shape.request_bytes
    needed, present = 4 * size, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > 0.8 * present:
        raise RuntimeError(
            f"the two caches need {needed >> 20:,} MiB and this machine has {present >> 20:,}: "
            "lower --tokens or --block-size"
        )

    print(
        f"KV cache: {shape.layers} layers, {shape.kv_heads} KV heads of {shape.head_dim}, {args.dtype}, "
        f"{shape.tokens:,} tokens\n"
        f"A decode process reads {size / 2**20:,.1f} MiB from a prefill process: "
        f"{size // shape.block_bytes:,} scattered blocks of {shape.block_bytes:,} bytes "
        f"(median of {ROUNDS})\n",
        flush=True,
    )
    explanations = []
    for memory in [args.memory] if args.memory else MEMORY_LABELS:
        seconds, explanation = _hand_over(shape, allocated=memory == "allocate")
        _report(
            MEMORY_LABELS[memory], size, seconds, f"path {explanation.partition(':')[0]}, every byte checked"
        )
        explanations.append(explanation)

    source, destination = np.ones(size, np.uint8), np.ones(size, np.uint8)
    seconds = _median_seconds(lambda: np.copyto(destination, source))
    _report("plain memcpy", size, seconds, "one thread, one contiguous block, within one process")
    print("", *explanations, sep="\n")
