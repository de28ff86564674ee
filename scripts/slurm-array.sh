#!/usr/bin/env bash
# One GPU for each shard of a run. Set the partition and the time for your cluster, then, from the checkout:
#   sbatch scripts/slurm-array.sh --model_name Qwen/Qwen3-14B --gaia_config 2023_all --output_dir results/all
#   parallel-synthesis merge results/all
# Submitting it again resumes every shard. For some only: sbatch --array=2,5 --export=ALL,NUM_SHARDS=8 ...
#SBATCH --job-name=parallel-synthesis
#SBATCH --array=0-7
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=96G
#SBATCH --time=08:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

shards=${NUM_SHARDS:-$SLURM_ARRAY_TASK_COUNT}
# Shards know nothing of each other, so each takes its share of the search rate.
SERPER_REQUESTS_PER_SECOND=$(awk "BEGIN { print ${SERPER_REQUESTS_PER_SECOND:-5} / $shards }")
export SERPER_REQUESTS_PER_SECOND
exec parallel-synthesis-gaia "$@" --num_shards "$shards" --shard_id "$SLURM_ARRAY_TASK_ID"
