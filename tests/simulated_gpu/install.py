"""Adds to this environment vLLM's entry point for the simulated GPU, and a driver that lets its kernels load."""

import subprocess
import sysconfig
from pathlib import Path

from tests.simulated_gpu import DRIVER

# The wheel's libraries link against these, and call none of them while they load.
SYMBOLS = ("cuGetProcAddress_v2", "cuPointerGetAttribute", "cuTensorMapEncodeTiled")
NO_DEVICE = 100

if __name__ == "__main__":
    source = "".join(f"int {name}(void) {{ return {NO_DEVICE}; }}\n" for name in SYMBOLS)
    compiler = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-o", DRIVER, "-"]
    subprocess.run(compiler, input=source, text=True, check=True)
    record = Path(sysconfig.get_path("purelib"), "simulated_gpu-1.dist-info")
    record.mkdir(exist_ok=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: simulated_gpu\nVersion: 1\n")
    (record / "entry_points.txt").write_text(
        "[vllm.platform_plugins]\nsimulated_gpu = tests.simulated_gpu:find_platform\n"
    )
