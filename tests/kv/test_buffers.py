import torch

from parallel_synthesis.kv import buffers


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
