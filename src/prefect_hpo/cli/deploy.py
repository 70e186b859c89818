"""prefect-hpo deploy"""

from typing import Annotated

from typer import Option

from prefect_hpo.cli import options


def deploy(
    studies: options.StudyFiles,
    pool: Annotated[str, Option(help="The Prefect work pool.")],
    shared_disk: Annotated[
        bool, Option("--shared-disk", help="Workers see this machine's files at the same paths.")
    ] = False,
    no_data_check: Annotated[
        bool, Option("--no-data-check", help="Do not read the data, as only workers can.")
    ] = False,
) -> None:
    """Create or update a deployment of each study on a work pool."""
    from prefect_hpo.deployments.deploying import deploy_studies
    from prefect_hpo.deployments.servers.prefect_server import configured_ui_url

    made = deploy_studies(studies, pool, shared_disk=shared_disk, reads_data=not no_data_check)
    pages = f"{configured_ui_url()}/deployments/deployment"
    for study, deployment_id in made:
        print(f"Deployed {study.name}: {pages}/{deployment_id}")
        if study.schedule is None:
            print("It has no schedule, so it runs only when started by hand or by an automation.")
