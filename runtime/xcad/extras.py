"""Optional dependencies: a missing one gets a line that says how to install it."""

from collections.abc import Iterator
from contextlib import contextmanager

from xcad.errors import XcadError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f'{error.name} is missing. In xcad\'s source folder, run: pip install ".[{extra}]"'
        raise XcadError(message, "missing_extra") from error
