"""Showing a fit's progress: a bar for a person who is watching, and lines for a log."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace

from suremeans.algorithms.lloyd import Descent
from suremeans.progress import Listener, Progress


def is_watched() -> bool:
    """Whether errors go to a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def progress_bar() -> Iterator[Listener]:
    from tqdm import tqdm

    layout = "k-means {percentage:3.0f}%|{bar}| {elapsed} {desc}"
    with tqdm(total=1.0, bar_format=layout, leave=False, miniters=0) as bar:

        def show(event: Progress) -> None:
            if event.stage != "start":
                bar.set_description_str(f"{event.stage}, cost {event.cost:.6g}", refresh=False)
            bar.update(min(event.fraction, 0.9999) - bar.n)

        yield show


def _print_line(event: Progress) -> None:
    if event.stage == "lloyd":
        if event.iteration == 0:
            print("Initialization complete")
        print(f"Iteration {event.iteration}, inertia {event.cost}.")


def print_ending(descent: Descent) -> None:
    converged = f"Converged at iteration {descent.n_iter - 1}"
    endings = {
        "converged": f"{converged}: strict convergence.",
        "tol": f"{converged}: center shift {descent.shift} within tolerance {descent.tolerance}.",
        "max_iter": "Stopped at max_iter.",
        "effort": "Stopped: this level of effort takes no more steps.",
        "time_limit": "Stopped at time_limit.",
        "optimal": "Solved exactly.",
    }
    print(endings[descent.stop_reason])


@contextlib.contextmanager
def reporting(
    verbose: int, callback: Listener | None, cost_unit: float
) -> Iterator[Listener | None]:
    """One listener for the display and the caller's callback, or None if there is neither."""
    with contextlib.ExitStack() as stack:
        listeners = [] if callback is None else [callback]
        if verbose:
            listeners.append(stack.enter_context(progress_bar()) if is_watched() else _print_line)

        def tell(event: Progress) -> None:
            for listener in listeners:
                listener(replace(event, cost=event.cost * cost_unit))

        yield tell if listeners else None
