"""The reasons and errors that tell whether a refresh runs on Spark."""

from dataclasses import replace

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.refresh.steps.decisions import Decision

_ANNOUNCEMENT = " It runs on Spark."


def not_on_spark(table: str, obstacle: str) -> DeclarationError:
    return DeclarationError(
        f'{table}: it cannot run on Spark: {obstacle}. Without engine="spark" it runs on one '
        "machine."
    )


def announced(decision: Decision) -> Decision:
    if decision.mode != "rebuild":
        return decision
    return replace(decision, reason=decision.reason + _ANNOUNCEMENT)


def unannounced(decision: Decision) -> Decision:
    return replace(decision, reason=decision.reason.replace(_ANNOUNCEMENT, ""))
