"""Any command of ours on the simulated GPU: .venv-simulated/bin/python -m tests.simulated_gpu run --engine vllm ..."""

from tests.simulated_gpu import switch_on

switch_on()

from parallel_synthesis.cli.main import main  # noqa: E402

main()
