"""The vLLM releases that we support. A test keeps them in step with requirements/vllm.txt."""

RELEASES = ("0.32.0", "0.33.0", "0.34.0", "0.35.0", "0.36.0")
