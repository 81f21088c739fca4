"""What a command sets up before its work: the engine, and a safe place for its output."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from threadpoolctl import threadpool_limits

from mahalcli.cli.display.progress import progress_bars
from mahalcli.engines.base import Engine, no_progress
from mahalcli.engines.threads import Threads, usable_cpus
from mahalcli.errors import MahalError, hold_warnings, require
from mahalcli.inputs.file import is_pipe
from mahalcli.inputs.location import resolved
from mahalcli.inputs.paths import expand
from mahalcli.storage.atomic import Guard, check_output, is_stream
from mahalcli.storage.model_file import check_replaceable


@contextmanager
def open_engine(quiet: bool, threads: int | None, scheduler: str | None = None) -> Iterator[Engine]:
    with ExitStack() as stack:
        shown = not quiet and stderr_is_terminal()
        progress = stack.enter_context(progress_bars()) if shown else no_progress
        cores = threads or usable_cpus()
        if cores < (os.cpu_count() or 1):
            stack.enter_context(threadpool_limits(cores))
            # For the libraries that are not loaded yet: SciPy's BLAS, and pyarrow.
            os.environ.update(OMP_NUM_THREADS=str(cores), OPENBLAS_NUM_THREADS=str(cores))
        if scheduler is None:
            yield Threads(cores, progress)
            return
        require("distributed", "dask", "--scheduler")
        import logging

        from mahalcli.engines.cluster import Cluster

        logging.disable()  # Dask logs tracebacks for failures that it recovers from, or raises
        yield stack.enter_context(Cluster(scheduler, cores, progress))


def stderr_is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


def check_outputs(outputs: list[str | None], *inputs: str | None) -> None:
    """Each output can be written, and is none of the inputs."""
    names = [name for name in outputs if name is not None]
    paths = []
    for argument in filter(None, inputs if names else ()):
        with hold_warnings(), suppress(MahalError):  # they come again when the inputs are opened
            paths += expand(argument)
    for name in names:
        check_output(name, paths)
    files = [resolved(name) for name in names if not is_stream(name)]
    if len(set(files)) < len(files):
        raise MahalError(f"Two outputs would both be written to {files[0]}.", "Give each its own.")


def model_output(output: str | None, model: str, force: bool, *inputs: str | None) -> str:
    """Chooses and checks the path for a new model: `output`, or else `model` itself."""
    if output is None and is_pipe(model):
        raise MahalError(f"The model comes from a pipe ({model}).", "Say where to save with -o.")
    name = model if output is None else output
    check_outputs([name], *inputs)
    check_replaceable(name, force)
    return name


def guard_for(output: str | None, *models: str) -> Guard | None:
    """Guards a model that is to be replaced in place. Call it before the models are read."""
    name = models[0] if output is None else output
    return Guard(name) if resolved(name) in map(resolved, models) else None
