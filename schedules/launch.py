"""When `lakehouse dev` started. Runs are its children, so any that began earlier are dead."""

import os
import time

_VARIABLE = "_LAKEHOUSE_DEV_STARTED"


def record_launch() -> None:
    os.environ[_VARIABLE] = str(time.time())


def launch_time() -> float:
    """When `lakehouse dev` started, or zero under any other deployment."""
    return float(os.environ.get(_VARIABLE) or 0)
