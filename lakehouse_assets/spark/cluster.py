"""The Spark cluster that runs stages, and its settings."""

import logging
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from lakehouse_assets.errors import ClusterError, DeclarationError
from lakehouse_assets.spark import context, tasks
from lakehouse_assets.spark.stages import Outcome, Stage
from lakehouse_assets.storage.redaction import noted_secrets

_OWN = "spark.lakehouse."
_DEFAULTS = {"taskBytes": 64 << 20, "broadcastBytes": 16 << 20, "waitSeconds": 300}
_logger = logging.getLogger(__name__)


class SparkResource(Protocol):
    def resolved(self) -> Mapping[str, str]:
        """Spark's settings, with the master among them."""


SparkSettings = Mapping[str, Any] | SparkResource


class Cluster:
    """Runs stages on Spark, which is not imported or started before the first."""

    def __init__(self, settings: SparkSettings | None = None) -> None:
        if settings is not None and not hasattr(settings, "resolved"):
            settings = checked_settings("spark", settings)
        self._given = settings or {}

    @property
    def task_bytes(self) -> int:
        return max(self._own("taskBytes"), 1)

    @property
    def broadcast_bytes(self) -> int:
        return self._own("broadcastBytes")

    def kept(self) -> AbstractContextManager[None]:
        """A block in which Spark, once started, keeps running. Blocks can be nested."""
        return context.held()

    def run(self, stage: Stage) -> list[Outcome]:
        settings = self._settings()
        with context.held(), context.explained(settings):
            spark = context.connect(settings, self._own("waitSeconds"))
            if not spark.master.startswith("local") and _carries_secret(stage):
                _check_encrypted(spark.master, dict(spark.getConf().getAll()))
            _logger.info("Running a job of %d task(s) on Spark", _count(stage))
            return tasks.run(spark, stage)

    def _settings(self) -> Mapping[str, str]:
        given = self._given
        return given if isinstance(given, Mapping) else checked_settings("spark", given.resolved())

    def _own(self, name: str) -> int:
        return int(self._settings().get(_OWN + name, _DEFAULTS[name]))


def checked_settings(owner: str, given: object) -> dict[str, str]:
    """Validate Spark settings. No error shows a value, since any may be a secret."""
    if not isinstance(given, Mapping):
        raise DeclarationError(
            f'{owner} takes a dict of Spark\'s settings, such as {{"spark.master": "local[4]"}}.'
        )
    settings = {}
    for name, value in given.items():
        if not str(name).startswith("spark.") or not isinstance(value, str | int | float):
            raise DeclarationError(
                f'{owner}: "{name}" is not a setting of Spark. Their names start with "spark.", '
                'as in "spark.master", and their values are text or numbers.'
            )
        text = settings[name] = str(value).lower() if isinstance(value, bool) else str(value)
        own = name.removeprefix(_OWN)
        if own != name and not (own in _DEFAULTS and re.fullmatch("[0-9]+", text)):
            known = ", ".join(_OWN + each for each in _DEFAULTS)
            raise DeclarationError(f'{owner}: "{name}" must be one of {known}, and a whole number.')
    return settings


def _carries_secret(stage: Stage) -> bool:
    has_own = any(secret.encode() in stage.work for secret in noted_secrets())
    return has_own or any(map(_carries_secret, stage.inputs))


def _check_encrypted(master: str, in_force: Mapping[str, str]) -> None:
    """Refuse to send secrets in plain text, Spark's default, unless encryption is off by name."""
    authenticates, encrypts, has_tls = (
        in_force.get(f"spark.{name}", "").lower()
        for name in ("authenticate", "network.crypto.enabled", "ssl.rpc.enabled")
    )
    if not (authenticates == encrypts == "true" or has_tls == "true" or encrypts == "false"):
        raise ClusterError(
            f"its tasks would carry the storage's keys to {master} unencrypted, so none was sent. "
            'Set spark.authenticate and spark.network.crypto.enabled to "true", or, if you trust '
            'the network, spark.network.crypto.enabled to "false".'
        )


def _count(stage: Stage) -> int:
    return stage.tasks + sum(map(_count, stage.inputs))
