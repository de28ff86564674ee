dataset:
  path_or_name: dataset.jsonl
  column_mapping:
    ground_truth_for_eval: ground_truth
generation:
  enabled: false
reward:
  function_path: main.evaluate_tool_calling
evaluation_params:
  limit_samples: null
