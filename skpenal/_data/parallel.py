"""Independent tasks on joblib, with a progress bar."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from threading import current_thread, main_thread
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from skpenal._data.notices import keeping_filters, silenced_categories, silencing

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Caller:
    """The settings of the calling thread, for workers to run under.

    scikit-learn's own wrapper resets the warning filters in each task, which threads share.
    """

    config: dict[str, Any] = field(default_factory=get_config)
    silenced: tuple[type[Warning], ...] = field(default_factory=silenced_categories)
    filters: list[Any] = field(default_factory=lambda: list(warnings.filters))
    process: int = field(default_factory=os.getpid)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        with ExitStack() as stack, config_context(**self.config), silencing(*self.silenced):
            if os.getpid() != self.process and current_thread() is main_thread():
                stack.enter_context(warnings.catch_warnings())
                warnings.filters = list(self.filters)
            with keeping_filters:
                return function(*arguments)


def _share_cores(n_workers: int) -> AbstractContextManager[object]:
    """Divide BLAS's threads among worker threads. joblib does this only for processes."""
    if n_workers <= 1 or current_thread() is not main_thread():  # the limit is process-wide
        return nullcontext()
    blas = ThreadpoolController().select(user_api="blas")
    threads = max((pool["num_threads"] for pool in blas.info()), default=1)
    return blas.limit(limits=max(threads // n_workers, 1))


def map_tasks(
    function: Callable[..., Result],
    tasks: Sequence[Iterable[Any]],
    *,
    n_jobs: int | None,
    verbose: int,
    description: str,
    in_process: bool = False,
) -> list[Result]:
    """Return ``function(*task)`` for each task, in order.

    Threads are preferred because the kernels and BLAS release the GIL; a backend chosen with
    ``joblib.parallel_config`` takes precedence, unless the tasks must stay `in_process`.
    """
    if len(tasks) == 1 and not verbose:
        return [function(*tasks[0])]
    hints = {"prefer": "threads", "require": "sharedmem" if in_process else None}
    streams = getattr(get_active_backend(**hints)[0], "supports_return_generator", False)
    parallel = Parallel(n_jobs, return_as="generator" if streams else "list", **hints)
    caller = _Caller()
    with keeping_filters, _share_cores(min(effective_n_jobs(parallel.n_jobs), len(tasks))):
        results = parallel(delayed(caller.run)(function, *task) for task in tasks)
        return list(tqdm(results, total=len(tasks), desc=description, disable=not verbose))
