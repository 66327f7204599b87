"""Explainable diagnosis of skin lesions, on the device. Research software, not a certified medical device."""

from xcad.diagnoser import Diagnoser
from xcad.errors import BackendError, BundleError, ImageError, XcadError
from xcad.images import load_image
from xcad.result import Result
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
