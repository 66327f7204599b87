"""Explainable diagnosis of skin lesions, on the device. Research software, not a certified medical device."""

from importlib import import_module
from typing import TYPE_CHECKING

from xcad.errors import BackendError, BundleError, ImageError, XcadError
from xcad.version import __version__

__all__ = [
    "BackendError",
    "BundleError",
    "Diagnoser",
    "ImageError",
    "Result",
    "XcadError",
    "__version__",
    "load_image",
]

if TYPE_CHECKING:
    from xcad.diagnoser import Diagnoser
    from xcad.images import load_image
    from xcad.result import Result
else:
    _ON_FIRST_USE = {"Diagnoser": "xcad.diagnoser", "load_image": "xcad.images", "Result": "xcad.result"}

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'xcad' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_ON_FIRST_USE[name]), name))

    def __dir__() -> list[str]:
        return list(__all__)
