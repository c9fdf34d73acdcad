"""Disaggregated serving with a real model: one process prefills, another decodes from its KV cache.

    pip install torch transformers
    python disaggregated_gpt2.py "The quick brown fox"

It checks that the decoded tokens are those that a single process produces.
"""

import argparse
import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from nixl._api import nixl_agent

MODEL = "distilbert/distilgpt2"


def step(model: Any, tokens: list[int], cache: DynamicCache) -> int:
    """Runs the tokens through the model, which extends the cache, and gives the likeliest next one."""
    with torch.no_grad():
        return int(model(torch.tensor([tokens]), past_key_values=cache).logits[0, -1].argmax())


def decode(model: Any, first: int, cache: DynamicCache, count: int) -> list[int]:
    tokens = [first]
    while len(tokens) < count:
        tokens.append(step(model, tokens[-1:], cache))
    return tokens


def prefill_process(decoder: Connection, prompt: list[int]) -> None:
    cache = DynamicCache()
    first = step(AutoModelForCausalLM.from_pretrained(MODEL), prompt, cache)
    tensors = [tensor.contiguous() for keys, values, *_ in cache for tensor in (keys, values)]

    agent = nixl_agent("prefill")
    registered = agent.register_memory(tensors)
    descs = agent.get_serialized_descs(registered.trim())
    decoder.send((agent.get_agent_metadata(), descs, [tuple(tensor.shape) for tensor in tensors], first))
    agent.wait_notifs()  # the cache has been read, so it can be freed


def fetch_cache(prefiller: Connection) -> tuple[DynamicCache, int]:
    metadata, descs, shapes, first = prefiller.recv()
    tensors = [torch.empty(shape) for shape in shapes]

    agent = nixl_agent("decode")
    local = agent.register_memory(tensors).trim()
    peer = agent.add_remote_agent(metadata)
    request = agent.initialize_xfer("READ", local, agent.deserialize_descs(descs), peer, b"read")
    agent.transfer(request)
    agent.wait_xfer(request)
    size = sum(tensor.nbytes for tensor in tensors)
    print(f"Read {size:,} bytes of KV cache by {agent.explain_xfer(request)}")

    cache = DynamicCache()
    for layer, (keys, values) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        cache.update(keys, values, layer)
    return cache, first


def main() -> None:
    parser = argparse.ArgumentParser(description="Prefill in one process and decode in another.")
    parser.add_argument("prompt", nargs="?", default="The gates of the old canal opened at dawn, and the")
    parser.add_argument("--tokens", type=int, default=24, help="how many to generate")
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    prompt = tokenizer.encode(args.prompt)

    context = multiprocessing.get_context("spawn")
    prefiller, decoder = context.Pipe()
    process = context.Process(target=prefill_process, args=(decoder, prompt), daemon=True)
    process.start()
    decoder.close()
    cache, first = fetch_cache(prefiller)
    process.join()
    tokens = decode(model, first, cache, args.tokens)
    print(f"{args.prompt}[{tokenizer.decode(tokens)}]")

    own_cache = DynamicCache()
    if tokens != decode(model, step(model, prompt, own_cache), own_cache, args.tokens):
        raise SystemExit("A single process decodes other tokens.")
    print(f"A single process decodes the same {len(tokens)} tokens.")


if __name__ == "__main__":
    main()
