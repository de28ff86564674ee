"""A GPU that the driver counts and torch cannot use. The driver here is a stand-in for NVML."""

import ctypes
import warnings
from types import SimpleNamespace

import pytest
import torch

from parallel_synthesis.cli import doctor
from parallel_synthesis.engines import devices
from parallel_synthesis.engines.devices import check_gpu, pick_device
from parallel_synthesis.errors import UserError


@pytest.fixture
def machine(monkeypatch):
    def build(*, gpus=1, driver=12040, torch_cuda="13.0", visible=None, status=0, usable=False):
        def load(name):
            if gpus is None:
                raise OSError(f"{name}: cannot open shared object file")
            return SimpleNamespace(
                nvmlInit_v2=lambda: status,
                nvmlDeviceGetCount_v2=lambda out: setattr(out.contents, "value", gpus),
                nvmlSystemGetCudaDriverVersion=lambda out: setattr(out.contents, "value", driver),
                nvmlShutdown=lambda: 0,
            )

        def get_device_properties(number):
            raise RuntimeError("The NVIDIA driver on your system is too old")

        monkeypatch.setattr(devices, "ctypes", SimpleNamespace(**vars(ctypes) | {"CDLL": load}))
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus or 0)  # torch, too, counts through NVML
        monkeypatch.setattr(torch.cuda, "get_device_properties", get_device_properties)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return build


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({}, "built for CUDA 13.0, and the driver stops at CUDA 12.4.*update the NVIDIA driver"),
        ({"torch_cuda": None}, "built without CUDA.*install a torch"),
        ({"status": 18}, "do not match the loaded driver.*reboot"),
        ({"driver": 13000, "visible": "1"}, "CUDA_VISIBLE_DEVICES=1 names no GPU"),
        ({"torch_cuda": "12.8", "visible": "GPU-8932f937"}, "CUDA does not start"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_cause_and_remedy(machine, device, state, words):
    machine(**state)
    with pytest.raises(UserError, match=f"{words}.*--device cpu"):
        pick_device(device)
    assert pick_device("cpu") == torch.device("cpu")


@pytest.mark.parametrize("state", [{"gpus": None}, {"gpus": 0}, {"status": 9}, {"visible": ""}, {"visible": "-1"}])
def test_auto_is_the_cpu_where_there_is_no_gpu_or_it_is_hidden(machine, state):
    machine(**state)
    assert pick_device("auto") == torch.device("cpu")


def test_auto_is_a_gpu_that_torch_sees_whatever_the_versions(machine):
    machine(usable=True)
    assert pick_device("auto") == torch.device("cuda")


def test_the_refusal_stands_in_for_the_warning_of_torch(machine, monkeypatch):
    machine()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("CUDA initialization", stacklevel=1))
    with warnings.catch_warnings(action="error"), pytest.raises(UserError):
        check_gpu()


@pytest.mark.parametrize(("usable", "cause"), [(False, "driver stops at CUDA 12.4"), (True, "too old")])
def test_doctor_names_the_fault_and_goes_on(machine, capsys, usable, cause):
    machine(usable=usable)
    doctor.main("doctor", [])
    state, remedy, *rest = capsys.readouterr().out.splitlines()
    assert state.startswith("--  GPU") and cause in state
    assert "--device cpu" in remedy
    assert any("Sandbox" in line for line in rest)
