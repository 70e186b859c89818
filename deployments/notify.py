"""Tells a chat channel when a model is promoted, rejected, held or degraded, or a run fails.

    PREFECT_API_URL=http://127.0.0.1:4200/api WEBHOOK_URL=https://... python notify.py

Run it once: the automation lives on the Prefect server.
"""

import os

from prefect.automations import Automation
from prefect.blocks.webhook import Webhook
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import EventTrigger

OUTCOMES = ("promoted", "rejected", "held", "degraded", "failed")


def notify(name: str, text: str, **trigger) -> None:
    """`text` is a Jinja expression. `tojson` keeps quotes in a reason from breaking the body."""
    action = CallWebhook(
        block_document_id=webhook, payload=f'{{"text": {{{{ ({text})|tojson }}}}}}'
    )
    Automation(name=name, trigger=EventTrigger(**trigger), actions=[action]).create()


# A block keeps the address, which is itself a secret, out of the automation.
block = Webhook(url=os.environ["WEBHOOK_URL"], headers={"Content-Type": "application/json"})
webhook = block.save("prefect-hpo", overwrite=True)
notify(
    "prefect-hpo outcomes",
    "event.payload.name ~ ' ' ~ event.event.split('.')[-1] ~ ': ' ~ event.payload.reason",
    expect={f"prefect-hpo.study.{outcome}" for outcome in OUTCOMES},
)
# A run that is killed cannot report for itself, so this one listens to Prefect's own event.
notify(
    "prefect-hpo crashes",
    "deployment.name ~ ' crashed: ' ~ flow_run.state.message",
    expect={"prefect.flow-run.Crashed"},
    match_related={"prefect.resource.role": "flow", "prefect.resource.name": "hpo-retune"},
)
