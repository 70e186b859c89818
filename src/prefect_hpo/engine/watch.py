"""Watches the served champion: notes its health, and rolls back one that is clearly beaten."""

from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from prefect_hpo.core.errors import SearchError
from prefect_hpo.core.tags import Tag
from prefect_hpo.core.text import escape
from prefect_hpo.data.new_rows import read_rows
from prefect_hpo.data.scoring import resolve_metric
from prefect_hpo.data.tables.expected import Expected
from prefect_hpo.engine.inputs import Inputs
from prefect_hpo.registry.gate import Incomparable
from prefect_hpo.registry.promotion import roll_back
from prefect_hpo.registry.stored import RegistryShelf, StoredVersion
from prefect_hpo.registry.versions import CHAMPION, Registry
from prefect_hpo.registry.watching import Health, check_health, lead_of_previous
from prefect_hpo.report.check_result import CheckResult
from prefect_hpo.report.links import run_url
from prefect_hpo.study.schema import Study
from prefect_hpo.study.sources import ReadOptions
from prefect_hpo.tracking.history import HEALTH_KIND, record_attempt
from prefect_hpo.tracking.store import Client, ensure_experiment, public_uri


def note_health(registry: Registry, health: Health) -> None:
    """Tag the version, for `status`. An alarm stands until evidence of its own kind clears it."""
    version = registry.version(str(health.version))
    before, by = version.tags.get(Tag.HEALTH), "labels" if health.rests_on_labels else "inputs"
    is_weaker = health.state == "unknown" or (by, version.tags.get(Tag.HEALTH_BY)) == (
        "inputs",
        "labels",
    )
    if before == "degraded" and is_weaker and health.state != "cannot_serve":
        return
    if health.state != "unknown" or before != "sound":
        registry.tag(
            version, {Tag.HEALTH_REASON: health.reason, Tag.HEALTH_BY: by, Tag.HEALTH: health.state}
        )


def roll_back_if_beaten(
    shelf: RegistryShelf, rows: pd.DataFrame, study: Study
) -> tuple[int, str] | None:
    """The version that was restored, and why. What a person pinned or must decide is left alone."""
    entry, champion = shelf.entry, shelf.champion
    if entry is None or champion is None or Tag.PINNED in entry.tags or study.promote == "manual":
        return None
    if shelf.previous is None:
        return None
    with study.code.running():
        lead = lead_of_previous(
            champion, shelf.previous, rows, resolve_metric(study.metric, study.code)
        )
    if lead is None:
        return None
    try:
        restored = roll_back(shelf.registry, beaten=entry)
    except SearchError:
        return None  # It no longer works here, or someone else has moved the alias.
    reason = f"{lead} So version {restored} is the champion again."
    shelf.registry.tag(entry, {Tag.HEALTH_REASON: reason, Tag.HEALTH: "degraded"})
    shelf.registry.tag(
        shelf.registry.version(str(restored)), {Tag.HEALTH_REASON: reason, Tag.HEALTH: "sound"}
    )
    return restored, reason


def check_study(
    client: Client,
    study: Study,
    secret: Callable[[str], str],
    *,
    rolls_back: bool,
    flow_run: str | None,
) -> CheckResult:
    """Check the champion on the study's own table."""
    shelf, rows = (
        RegistryShelf(Registry(client, study.name)),
        Inputs(study, lambda: client, secret).table(study.data),
    )
    with study.code.running():
        champion = _champion(shelf)
        health = check_health(champion, rows, resolve_metric(study.metric, study.code))
    restored = roll_back_if_beaten(shelf, rows, study) if rolls_back else None
    return _recorded(client, study.name, health, restored, flow_run)


def check_table(client: Client, name: str, source: Any, options: ReadOptions | None) -> CheckResult:
    """Check the champion on any table, which may lack the target."""
    champion = _champion(RegistryShelf(Registry(client, name)))
    expected = Expected.of(champion.inputs, champion.served.lineage.record.read)
    rows = read_rows(source, replace(expected, needs_all=False), options)
    return _recorded(client, name, check_health(champion, rows), None, None)


def _champion(shelf: RegistryShelf) -> StoredVersion:
    try:
        shelf.champion = champion = shelf.load(shelf.registry.version(CHAMPION))
    except Incomparable as cause:
        raise SearchError(f"{cause} So it cannot be checked.") from None
    return champion


def _recorded(
    client: Client,
    name: str,
    health: Health,
    restored: tuple[int, str] | None,
    flow_run: str | None,
) -> CheckResult:
    if restored is None:
        note_health(Registry(client, name), health)
    else:
        health = after_rollback(health, restored[1])
    tags = {
        Tag.KIND: HEALTH_KIND,
        Tag.HEALTH: health.state,
        Tag.HEALTH_REASON: health.reason,
        Tag.VERSION: health.version,
        Tag.FLOW_RUN: flow_run,
        Tag.NOTE: f"**{health.state.replace('_', ' ').capitalize()}.** {escape(health.reason)}",
    }
    figures = {
        "new_score": health.score,
        "record_score": health.record,
        "floor_score": health.floor,
    }
    counts = {"new_rows": health.rows, "unlabelled_rows": health.unlabelled}
    run_id = record_attempt(
        client, name, f"check: {health.state}", "FINISHED", tags, figures | counts
    )
    uri = public_uri(client)
    return CheckResult(
        name=name,
        **asdict(health),
        restored_version=restored and restored[0],
        run_id=run_id,
        run_url=run_url(uri, ensure_experiment(client, name), run_id),
        tracking_uri=uri,
    )


def after_rollback(health: Health, reason: str) -> Health:
    return replace(health, state="degraded", reason=reason)
