# One deployment and one queue for each machine, in a process work pool, so that each gets ticks of its own.
# docs/prefect.md has the whole procedure.
#
#   prefect work-pool create slicewise --type process
#   MACHINE=lab-1 prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
#   prefect worker start --pool slicewise --work-queue lab-1        (on that machine)
#
# Credentials belong in each worker's own environment. Prefect would store and show any that were put here.
name: slicewise

# The flow comes from the package installed beside the worker, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - name: "{{ $MACHINE }}"
    description: Runs or resumes a Slicewise campaign on one machine. Paths must be absolute.
    entrypoint: slicewise.flows.campaign
    parameters:
      workload: null
    work_pool:
      name: slicewise
      work_queue_name: "{{ $MACHINE }}"
