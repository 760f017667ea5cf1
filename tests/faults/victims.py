"""Running a job under a fault, here or in a process that may be killed."""

import logging
import multiprocessing
import resource
import signal
import time
import traceback
from typing import NamedTuple

import lakehouse_assets as lh
from tests.faults.injection import Injector

# A fork hangs once Polars has run. This server only imports it.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "tests.faults.shop", "pyarrow.compute"])
_PATIENCE = 300
_CAUSES = ("Input/output error", "No space left on device", "File too large")


class Ending(NamedTuple):
    has_fired: bool
    is_complete: bool
    """The job said that it had succeeded."""
    complaint: str | None = None


def run_here(stage, root, scene, lake, job, fault, announce=lambda: None):
    injector = Injector([root, scene.landing(stage)], fault, announce)
    try:
        with injector.active():
            scene.run(lake, job)
    except Exception as error:
        is_injected = any(cause in str(error) for cause in _CAUSES)
        is_fair = is_injected and isinstance(error, lh.LakehouseError)
        complaint = f"{job} raised {''.join(traceback.format_exception(error))}"
        return Ending(injector.has_fired or is_injected, False, None if is_fair else complaint)
    return Ending(injector.has_fired, True)


class Victim:
    def __init__(self, stage, root, scene, job, fault):
        self._fault = fault
        self._news, theirs = _PROCESSES.Pipe(duplex=False)
        self._process = _PROCESSES.Process(
            target=_suffer, args=(stage, root, scene, job, fault, theirs), daemon=True
        )
        self._process.start()
        theirs.close()

    def ending(self, delay):
        """A timed kill comes `delay` seconds after its step."""
        ending = None
        try:
            while ending is None:
                if not self._news.poll(_PATIENCE):
                    return Ending(True, False, "The job hangs.")
                if (ending := self._news.recv()) is None and self._fault.kind == "timed kill":
                    time.sleep(delay)
                    self._process.kill()
            return ending._replace(has_fired=False) if self._is_deadly else ending
        except EOFError:
            self._process.join()
            code = self._process.exitcode
            is_fair = code == -signal.SIGKILL and self._is_deadly
            return Ending(True, False, None if is_fair else f"The job died with code {code}.")
        finally:
            self._process.kill()
            self._process.join()
            self._news.close()

    @property
    def _is_deadly(self):
        return self._fault is not None and self._fault.kind.endswith("kill")


def _suffer(stage, root, scene, job, fault, news):
    logging.disable()
    if fault and fault.kind == "size limit":
        # The kernel's own short writes and errors, which also reach delta-rs.
        resource.setrlimit(resource.RLIMIT_FSIZE, (fault.at, fault.at))
        fault = None
    with scene.limits():
        lake = scene.open_lake(stage, root)
        news.send(run_here(stage, root, scene, lake, job, fault, lambda: news.send(None)))
