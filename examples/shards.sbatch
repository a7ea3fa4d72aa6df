#!/bin/bash
# One `ab` as a Slurm job array, from a folder that all nodes share:
#
#   job=$(sbatch --parsable examples/shards.sbatch --before ~/base --after ~/envs/nightly)
#   sbatch --dependency="afterany:$job" --wrap "
#     autograd-bench merge shard-$job-*.json --output ab.json &&
#     autograd-bench compare ab.json --fail-on slower,broken,differs"
#
#SBATCH --job-name=autograd-bench
#SBATCH --array=1-4
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=1:00:00
#SBATCH --exclusive

# As many as --array has. Slurm's own count would be 1 when a lost shard is submitted again alone.
shards=4

exec autograd-bench ab --budget 2400 \
  --shard "$SLURM_ARRAY_TASK_ID/$shards" \
  --output "shard-$SLURM_ARRAY_JOB_ID-$SLURM_ARRAY_TASK_ID.json" "$@"
