import random
from collections import Counter

import pytest
import torch

from parallel_synthesis.kv import buffers
from parallel_synthesis.system.memory import available_bytes


def large():
    return buffers.empty((700, 1000), torch.bfloat16, torch.device("cpu"))


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    view = large().fill_(1)[:3]
    address = view.data_ptr()
    other = large().fill_(2)
    assert other.data_ptr() != address
    assert view.eq(1).all()
    del view
    assert large()[0, 0] == 1


def test_an_arena_never_hands_out_a_byte_twice_and_gets_all_back():
    block, chance, held = torch.zeros(2**16, dtype=torch.uint8), random.Random(0), {}
    arena, inside = buffers.HostArena(block), range(block.data_ptr(), block.data_ptr() + len(block))
    places = Counter()
    for number in range(1, 400):
        if len(held) > chance.randrange(16):
            del held[chance.choice(list(held))]
        held[number] = arena.empty((chance.randrange(1, 2000), 2), torch.float32).fill_(number)[1:]
        places[held[number].data_ptr() in inside] += 1
        assert all(view.eq(value).all() for value, view in held.items())
    assert min(places[True], places[False]) > 20  # what does not fit gets ordinary memory
    held.clear()
    assert arena.empty((len(block),), torch.uint8).data_ptr() == inside.start


GIB = 2**30
V2, V1 = "sys/fs/cgroup/job", "sys/fs/cgroup/memory/job"


@pytest.mark.parametrize(
    ("group", "files"),
    [
        (
            "0::/job/step",
            {f"{V2}/memory.max": GIB, f"{V2}/memory.current": 900, f"{V2}/memory.stat": "inactive_file 500"}
            | {f"{V2}/step/memory.max": "max", f"{V2}/step/memory.current": 1, f"{V2}/step/memory.stat": ""},
        ),
        (
            "3:cpu:/job\n2:memory:/job",
            {f"{V1}/memory.limit_in_bytes": GIB, f"{V1}/memory.usage_in_bytes": 400, f"{V1}/memory.stat": ""},
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_the_hosts_budget_keeps_to_a_control_group(tmp_path, group, files):
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert available_bytes(tmp_path) == GIB - 400


@pytest.mark.parametrize("job", [{"MEM_PER_NODE": "2048"}, {"MEM_PER_CPU": "512", "CPUS_ON_NODE": "4"}])
def test_the_hosts_budget_keeps_to_a_slurm_job(tmp_path, monkeypatch, job):
    assert available_bytes(tmp_path) > 2 * GIB
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert available_bytes(tmp_path) < 2 * GIB
