"""A message for the libraries that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRAS = {
    **dict.fromkeys(["PIL", "arff", "chardet", "markupsafe", "polars", "pyarrow"], "cli"),
    **dict.fromkeys(["python_calamine", "xlsxwriter"], "cli"),
    **dict.fromkeys(["dask", "distributed"], "dask"),
    **dict.fromkeys(["torch", "triton"], "gpu"),
}


@contextmanager
def needing_extras() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get((error.name or "").partition(".")[0])):
            raise
        raise ModuleNotFoundError(
            f"This needs {error.name}, from the extra suremeans[{extra}]. "
            f"In the source folder, run: pip install '.[{extra}]'",
            name=error.name,
        ) from None
