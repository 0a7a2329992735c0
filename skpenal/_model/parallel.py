"""Independent tasks on joblib, with a progress bar."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

Result = TypeVar("Result")


def map_tasks(
    function: Callable[..., Result],
    tasks: Sequence[Iterable[Any]],
    *,
    n_jobs: int | None,
    verbose: int,
    description: str,
) -> list[Result]:
    """Return ``function(*task)`` for each task, in order.

    Threads are preferred because the kernels and BLAS release the GIL; a backend chosen with
    ``joblib.parallel_config`` takes precedence.
    """
    parallel = Parallel(n_jobs=n_jobs, prefer="threads", return_as="generator")
    results = parallel(delayed(function)(*task) for task in tasks)
    return list(tqdm(results, total=len(tasks), desc=description, disable=not verbose))
