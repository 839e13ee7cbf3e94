#!/bin/bash
# A Slurm job that saves before its time limit, and goes on when it is requeued. In the clone:
#   sbatch scripts/train.sbatch --config kaggle_finetune data.source=redux.zip
#SBATCH --job-name=dogs-cats
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

arguments=()
for argument; do
    # Only the job's first start may restart the run.
    if [ "$argument" != --restart ] || [ "${SLURM_RESTART_COUNT:-0}" = 0 ]; then
        arguments+=("$argument")
    fi
done

# USR1 is the warning asked for above. TERM is scancel or preemption, and Slurm decides what follows.
signal=
trap 'signal=USR1' USR1
trap 'signal=TERM' TERM
scripts/train "${arguments[@]}" &
training=$!
while kill -0 "$training" 2> /dev/null; do
    if [ -n "$signal" ]; then kill -TERM "$training"; fi
    wait "$training" # a signal ends this early
done
wait "$training"
status=$?

if [ "$signal" = USR1 ] && [ "$status" = 143 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
