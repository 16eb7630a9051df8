#!/bin/bash
# Runs a campaign as a Slurm job that goes back in the queue until the campaign is done, paused or has failed.
# The arguments are those of `slicewise run`, with the workload and the store first:
#
#   sbatch campaign.sbatch pseudoprimes /scratch/psp.zarr -p stop=1e15
#
#SBATCH --job-name=slicewise
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
store=${2:?Give a workload and a store, as for slicewise run.}

state() {
    slicewise status "$store" --json | sed -E 's/^\{"state": "([a-z]+)".*/\1/'
}

# Running a campaign lifts its pause, and this one was paused while the job waited in the queue.
if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ $(state) == paused ]]; then
    exit 0
fi

slicewise run "$@" &
campaign=$!
out_of_time=false
trap 'out_of_time=true; kill -TERM $campaign' USR1
# From scancel, or from preemption, where Slurm requeues the job itself.
trap 'kill -TERM $campaign' TERM

# A signal ends `wait` early, while the checkpoint is still being written.
wait $campaign
while kill -0 $campaign 2>/dev/null; do
    wait $campaign
done
wait $campaign
status=$?

if $out_of_time && [[ $(state) =~ ^(interrupted|running|stalled)$ ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
