"""`suremeans fit`, from Python."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from suremeans.algorithms.settings import Effort, Settings
from suremeans.api.model import Model
from suremeans.backends.memory import NO_LIMIT
from suremeans.inputs.data import open_data
from suremeans.inputs.devices import Place
from suremeans.inputs.entry import Resources, readable
from suremeans.inputs.options import check_options
from suremeans.progress import Listener
from suremeans.util.extras import needing_extras
from suremeans.util.threads import Threads

with needing_extras():
    from suremeans.api.segmentation import Job, Segmentation, segment
    from suremeans.inputs.tables.learning import ColumnOptions


def fit_table(
    data: Any,
    k: int | Iterable[int] | None = None,
    *,
    columns: str | Sequence[str] = (),
    ignore: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    id: str | Sequence[str] = (),
    weight: str | None = None,
    scale: str | None = None,
    missing: str | Sequence[str] = (),
    not_missing: float | Sequence[float] = (),
    metric: str = "euclidean",
    size_min: int | None = None,
    size_max: int | None = None,
    align_to: Model | None = None,
    seed: int = 0,
    effort: Effort = "auto",
    time_limit: float | None = None,
    certify: bool = False,
    callback: Listener | None = None,
    n_threads: int | None = None,
    device: Any = None,
) -> Segmentation:
    """Cluster a table exactly as `suremeans fit` does: its columns are chosen, filled and scaled.

    Parameters
    ----------
    data : data frame, array-like or file names
        A pandas, polars or Dask frame, a list of frames, files that the command reads, or
        anything else that `KMeans.fit` takes.
    k : int or iterable of int, default=None
        The number of clusters, or several to choose from: by default 2 to 10, or `align_to`'s.
    columns, ignore, categorical, id : str or sequence of str
        The only columns to use; those to leave out; those that are categories even if they hold
        numbers; and those that name the rows.
    weight : str, default=None
        The column that says how much each row counts.
    scale : {"standard", "robust", "minmax", "none"}, default=None
        By default, a table's numbers are standardised, and arrays and lists are left as they are.
    missing : str or sequence of str
        Further spellings of a missing value.
    not_missing : float or sequence of float
        True values that look like codes for a missing one, such as -999.
    metric, size_min, size_max, effort, time_limit, callback, n_threads, device
        As for `KMeans`. Polars, which reads the table, has its own threads. Columns are filled and
        scaled on the host, whatever the device.
    align_to : Model, default=None
        An earlier model, whose numbers go to the clusters that succeed its own.
    seed : int, default=0
    certify : bool, default=False
        Whether to spend up to 10 seconds proving how far the cost can be from the least possible.

    Returns
    -------
    Segmentation
        With `model`, `labels`, `distances`, `cost`, `centers`, `handling`, `choice`, `notes` and
        `warnings`.

    Examples
    --------
    >>> import polars as pl
    >>> from suremeans import fit_table
    >>> people = pl.DataFrame({"user_id": [7, 8, 9], "age": [20, 22, 70], "rent": [50, 60, 5]})
    >>> result = fit_table(people, 2)
    >>> result.labels.tolist(), result.model.columns
    ([0, 0, 1], ['age', 'rent'])
    """
    check_options("fit_table", locals())
    given = columns, ignore, categorical, id, missing
    lists: list[Any] = [[names] if isinstance(names, str) else list(names) for names in given]
    options = replace(
        ColumnOptions(*lists),
        not_missing=np.ravel(not_missing).tolist(),
        weight=weight,
        scale=scale,
    )
    settings = Settings(
        1, effort=effort, time_limit=time_limit, size_min=size_min, size_max=size_max
    )
    job, place = Job(k, options, settings, metric, align_to, seed, certify), Place.of(data, device)
    resources = Resources(Threads(n_threads), device=place.gpu)
    job.require_suited(resources)
    data = open_data(readable(data, place, NO_LIMIT), options.missing, needs_all=job.needs_all_rows)
    found = segment(data, job, resources, callback)
    # A map of a temporary file, unlike its owner, can be pickled.
    labels, distances = (place.restored(np.asarray(v)) for v in (found.labels, found.distances))
    choice = found.choice and replace(found.choice, labels=labels)
    model = replace(found.model, device=device)
    return replace(found, model=model, labels=labels, distances=distances, choice=choice)
