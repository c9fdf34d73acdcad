"""Two Ray actors pass CPU tensors with tensor_transport="nixl". Ray is not patched in any way."""

import tempfile

import ray
import torch

OBJECTS = 12


def tensors(seed):
    generator = torch.Generator().manual_seed(seed)
    return [torch.rand(size, generator=generator) for size in (1, 1000 + seed, 3_000_000)]


@ray.remote(num_cpus=0, enable_tensor_transport=True)
class Actor:
    @ray.method(tensor_transport="nixl")
    def produce(self, seed):
        return tensors(seed)

    def matches(self, received, seed):
        return all(torch.equal(got, wanted) for got, wanted in zip(received, tensors(seed), strict=True))

    def reads_served(self):
        """Ray's agent gets a notification for each read, and never takes them."""
        from ray.experimental.rdt.util import get_tensor_transport_manager

        agent = get_tensor_transport_manager("NIXL").get_nixl_agent()
        return sum(map(len, agent.get_new_notifs().values())), type(agent).__module__


with tempfile.TemporaryDirectory() as scratch:
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, _temp_dir=scratch)
    source, sink = Actor.remote(), Actor.remote()
    for seed in range(OBJECTS):  # each is freed in turn, so the source deregisters as it goes
        assert ray.get(sink.matches.remote(source.produce.remote(seed), seed))
    print("{} objects arrived through {}".format(*ray.get(source.reads_served.remote())))
    ray.shutdown()
