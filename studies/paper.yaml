# The protocol of the method's paper: on each benchmark, both synthesizers over the same workers.
model_name: Qwen/Qwen3-14B
checkpoint: Graph-COM/Parallel-Synthesis-qwen3-14B
prompts: paper
tool_format: tags
temperature: 0
max_new_tokens: 10000
max_tool_steps: 4  # with the answer, the paper's five replies
disable_python_interpreter: true
output_dir: results/paper-protocol
grid:
  method: [text_mas, parallel_kv]
  benchmark:  # to use a local copy, write one as {benchmark: gsm8k, tasks: gsm8k.jsonl}
    - {gaia_config: 2023_level1, scorer: paper}
    - {gaia_config: 2023_level2, scorer: paper}
    - {gaia_config: 2023_level3, scorer: paper}
    - gsm8k
    - aime2024
    - aime2025
    - gpqa
    - medqa
    - humanevalplus
    - mbppplus
