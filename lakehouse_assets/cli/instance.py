"""The project's persistent Dagster instance."""

from pathlib import Path

from lakehouse_assets.delta.state.branches import key_of
from lakehouse_assets.model.locations import HOME

_SETTINGS = """\
telemetry:
  enabled: false
nux:
  enabled: false
run_queue:
  dequeue_interval_seconds: 1
"""


def dagster_home(branch: str | None = None) -> Path:
    """Create the instance's folder if needed. Settings that the user has edited are kept.

    A branch has its own, so that its runs and materializations are not taken for the original's.
    """
    home = (HOME / (f"dagster-{key_of(branch)}" if branch else "dagster")).resolve()
    home.mkdir(parents=True, exist_ok=True)
    if not (home / "dagster.yaml").exists():
        (home / "dagster.yaml").write_text(_SETTINGS)
    return home
