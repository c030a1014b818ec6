#!/bin/bash
# Scores and curates on a Ray cluster made of the job's nodes. From the repository, with its environment active:
#
#   sbatch scripts/curate.slurm RECIPE.yaml judge.engine=vllm ray.workers=16 [section.key=value ...]
#
# ray.workers is the job's GPUs divided by judge.tensor_parallel_size. The repository, the data and output_dir must be
# on storage that all nodes share. A job that is requeued or submitted again, on any number of nodes, carries on.
#SBATCH --job-name=casekit-curate
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log
set -euo pipefail

: "${1:?usage: sbatch scripts/curate.slurm RECIPE.yaml ray.workers=N [section.key=value ...]}"

# This script runs on the job's first node, which is also the head.
export RAY_ADDRESS="$(hostname):6379" RAY_USAGE_STATS_ENABLED=0
# Ray runs any code that reaches its ports, so only this job's processes get the token.
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$(python -c 'import secrets; print(secrets.token_hex(32))')"

# In single quotes, so that each node fills in its own number. The others keep trying until the head is up.
srun --kill-on-bad-exit=0 bash -c '
    if [ "$SLURM_NODEID" = 0 ]; then exec ray start --head --port 6379 --include-dashboard false --block; fi
    until ray start --address "$RAY_ADDRESS" --block; do sleep 5; done' &

joined='import os, sys, ray; ray.init(); sys.exit(sum(n["Alive"] for n in ray.nodes()) < int(os.environ["SLURM_NNODES"]))'
until python -c "$joined" 2>/dev/null; do
    if ((SECONDS > 900)); then
        echo "Not all nodes joined Ray within 15 minutes; see their messages above." >&2
        exit 1
    fi
    sleep 5
done

casekit curate "$@"
