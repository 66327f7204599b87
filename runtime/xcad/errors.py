"""Everything that xcad raises on purpose."""


class XcadError(Exception):
    """A failure with a message for the user. `code` is stable; the message is not."""

    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class ImageError(XcadError):
    """The input can't be read as a picture."""

    code = "unreadable_image"


class BundleError(XcadError):
    """The model is missing, damaged, or newer than this version of xcad."""

    code = "bad_model"


class BackendError(XcadError):
    """The backend is unavailable, or failed while it ran."""

    code = "backend_failed"


class DataError(XcadError):
    """A recipe, taxonomy, lexicon, checkpoint or data set is wrong."""

    code = "bad_data"


def own_output() -> ImageError:
    return ImageError("this is a result that xcad wrote, not a photograph", "own_output")
