"""The process's one SparkContext: borrowed if the program has made one, else started and ended."""

import os
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lakehouse_assets.errors import ClusterError, LakehouseError
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.spark.tasks import cause_in, collected
from lakehouse_assets.storage.redaction import SENSITIVE, mask_settings

MASTER = "spark.master"

_CONNECT_SECONDS = 5
_STANDARD_ERROR = 2

_lock = threading.RLock()
_holders: list[object] = []
_started = ExitStack()


@contextmanager
def held() -> Iterator[None]:
    with _lock:
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _started.close()


def connect(settings: Mapping[str, str], wait_seconds: int) -> Any:
    """The running SparkContext, or a new one. Call it inside `held`."""
    try:
        from pyspark import SparkContext
    except ImportError:
        raise ClusterError(
            "engine=\"spark\" needs pyspark. Run: pip install 'lakehouse-assets[spark]'"
        ) from None
    with _lock:
        if (running := SparkContext._active_spark_context) is None:
            with ExitStack() as stack:
                spark = _start(settings, stack)
                _await_executor(spark, wait_seconds)
                _started.enter_context(stack.pop_all())
            return spark
    if settings.get(MASTER, running.master) != running.master:
        raise ClusterError(
            f"this process already runs Spark on {running.master}, and cannot also use "
            f"{settings[MASTER]}. Stop that SparkContext, or name no master to use it."
        )
    return running


@contextmanager
def explained(settings: Mapping[str, str]) -> Iterator[None]:
    """Raise Spark's failures as a short `ClusterError` with no secret in it."""
    try:
        yield
    except LakehouseError:
        raise
    except Exception as error:
        text = str(error)
        said = str(getattr(error, "java_exception", text)).strip().partition("\n")[0]
        cause = mask_settings(cause_in(text) or foreign(said) or type(error).__name__, settings)
        raise ClusterError(f"Spark failed, and nothing was committed: {cause}") from None


def _start(given: Mapping[str, str], stack: ExitStack) -> Any:
    from pyspark import SparkConf, SparkContext

    _check_java()
    settings = _defaults(given) | dict(given)
    _check_master(settings[MASTER])
    if SparkContext._gateway is None:
        _launch_java(settings, stack)
    if threading.current_thread() is threading.main_thread():
        # pyspark puts a handler of its own in the place of the program's.
        stack.callback(_restore_handler, signal.getsignal(signal.SIGINT))
    spark = SparkContext(conf=SparkConf().setAll(list(settings.items())))
    stack.callback(spark.stop)
    spark.pythonExec = settings.get("spark.pyspark.python", spark.pythonExec)
    return spark


def _defaults(given: Mapping[str, str]) -> dict[str, str]:
    defaults = {
        MASTER: "local[*]",
        "spark.app.name": "lakehouse-assets",
        "spark.log.level": "ERROR",
        "spark.ui.showConsoleProgress": "false",
        # Spark runs a task on each core, and Polars would take them all for each.
        "spark.executorEnv.POLARS_MAX_THREADS": given.get("spark.task.cpus", "1"),
    }
    if given.get(MASTER, "local").startswith("local"):
        defaults |= {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.pyspark.python": sys.executable,
            "spark.executorEnv.PYTHONPATH": os.pathsep.join(_import_folders()),
        }
    return defaults


def _import_folders() -> list[str]:
    """The executors' Python path: `sys.path`, plus loaded modules' folders, which Dagster drops."""
    folders = [Path(entry).absolute() for entry in sys.path]
    for name, module in list(sys.modules.items()):
        if "." not in name and (file := getattr(module, "__file__", None)):
            folders.append(Path(file).absolute().parents[Path(file).stem == "__init__"])
    return list(dict.fromkeys(map(str, folders)))


def _launch_java(settings: Mapping[str, str], stack: ExitStack) -> None:
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    # These go on a command line, which other users of the machine can see.
    public = [pair for pair in settings.items() if not SENSITIVE.search(pair[0])]
    try:
        # Standard output is for results alone.
        gateway = launch_gateway(SparkConf().setAll(public), {"stdout": _STANDARD_ERROR})
    except RuntimeError:
        raise ClusterError(
            "Spark's Java process ended at once; its reason is on standard error. Spark needs "
            "Java 17 or later, and a master such as spark://host:7077 or local[4]."
        ) from None

    def end() -> None:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.shutdown()
        if gateway.proc:
            gateway.proc.stdin.close()  # At which it exits.
            gateway.proc.wait()

    SparkContext._gateway, SparkContext._jvm = gateway, gateway.jvm
    stack.callback(end)


def _restore_handler(handler: Any) -> None:
    with suppress(ValueError, TypeError):  # Another thread was the last to hold Spark.
        signal.signal(signal.SIGINT, handler)


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if shutil.which("java", path=Path(home, "bin") if home else None) is None:
        where = f"in JAVA_HOME ({home})" if home else "on PATH"
        raise ClusterError(
            f'engine="spark" needs Java 17 or later, and there is none {where}. '
            "Install it, or point JAVA_HOME at it."
        )


def _check_master(master: str) -> None:
    """Fail at once if the master is unreachable. Spark itself takes a minute to give up."""
    if not master.startswith("spark://"):
        return
    for address in master.removeprefix("spark://").split(","):
        try:
            place = urlsplit(f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it must be spark://host:port")
            socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
        except (OSError, ValueError) as error:
            cause = error
        else:
            return
    raise ClusterError(
        f"the Spark master {master} cannot be reached ({cause}). Check its address, and that it "
        "is running."
    )


def _await_executor(spark: Any, seconds: int) -> None:
    """Fail if no executor comes in time. Spark itself waits for ever."""
    is_late, is_over = threading.Event(), threading.Event()

    def watch() -> None:
        # Again and again, since the job may not have been submitted yet.
        while not is_over.wait(1 if is_late.is_set() else seconds):
            is_late.set()
            spark.cancelAllJobs()

    if spark.master.partition("[")[0] == "local":
        return
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        collected(spark, spark.parallelize([], 1))
    except Exception:
        if not is_late.is_set():
            raise
        raise ClusterError(
            f"{spark.master} gave no executor within {seconds} s. Check that it has workers with "
            "the cores and memory that are asked for, or raise spark.lakehouse.waitSeconds."
        ) from None
    finally:
        is_over.set()
        watcher.join()
