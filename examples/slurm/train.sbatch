#!/bin/bash
#SBATCH --job-name=fedcomm
#SBATCH --ntasks=3
#SBATCH --time=10
#
# Submit from the repository's root, with fedcomm on PATH:
#     sbatch examples/slurm/train.sbatch [MODEL]
set -euo pipefail

# srun gives each rank its place, and the node where they meet.
export COMMUNICATOR=tcp
COMMUNICATOR_TOKEN=$(openssl rand -hex 32)
export COMMUNICATOR_TOKEN

srun fedcomm train --data 'examples/data/site-{rank}.csv' --label diagnosis --model "${1:-model.json}"
