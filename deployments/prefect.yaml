# Deploys the studies beside this file with Prefect's own command. From this folder:
#
#   export PREFECT_API_URL=... MLFLOW_TRACKING_URI=...
#   prefect deploy --all
#
# `prefect-hpo deploy` does the same with no such file, and checks the set-up first. Use this one
# for pull steps, images and other job variables. See docs/production.md.
name: prefect-hpo

# Workers must end up in the folder that holds the studies. If they are on other machines, use:
#
#   - prefect.deployments.steps.git_clone:
#       repository: https://example.com/team/studies.git
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $PWD }}"

definitions:
  work_pool: &work_pool
    name: hpo
    job_variables:
      env:
        # Stored in the deployment, so keep credentials out of it.
        MLFLOW_TRACKING_URI: "{{ $MLFLOW_TRACKING_URI }}"

# `prefect-hpo status` finds a deployment by its study's name. Prefect does not read the study's
# `schedule`, so it is repeated here.
deployments:
  - name: demand
    entrypoint: prefect_hpo.flows.retune
    parameters: {study: demand.yaml}
    schedules: [{cron: "0 3 * * *", timezone: Europe/Berlin}]
    work_pool: *work_pool

  - name: diagnosis
    entrypoint: prefect_hpo.flows.retune
    parameters: {study: diagnosis.yaml}
    schedules: [{cron: "0 4 * * 1", timezone: UTC}]
    work_pool: *work_pool
