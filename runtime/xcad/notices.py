"""What a user is told of a picture that is refused or doubted."""

from xcad.result import Notice

BLANK = Notice(
    "blank", "The frame is blank or nearly black. Check the camera's light and lens, or a scan's window of grey levels."
)
GREY = Notice("wrong_colours", "The picture is grey, and this model judges colour photographs. Check --model.")
COLOURED = Notice(
    "wrong_colours",
    "The picture is in colour, and this model judges grey images. Check --model, and remove any coloured marks.",
)
FOREIGN = Notice("wrong_kind", "This is not the kind of image that the model was trained on. Check the file.")
MIXED_UP = Notice(
    "wrong_kind",
    "This is not the kind of image that the model was trained on, or its colour channels are mixed up. "
    "Check the file, and the channels' order: RGB or BGR, and where any alpha is.",
)
FULL_CHANNEL = Notice(
    "wrong_colours",
    "A colour channel is full everywhere. Reduce the exposure, or check that ARGB pixels were not taken for RGB.",
)
NEGATIVE = Notice("negative", "The picture is a negative, with dark and bright swapped. Invert it.")
MAYBE_NEGATIVE = Notice(
    "maybe_negative", "The picture may be a negative, which can hide a cancer. Check that it is not inverted."
)
MAYBE_SWAPPED = Notice(
    "maybe_swapped",
    "The colour channels may be mixed up, which can hide a cancer. If the picture's colours are not the skin's own, "
    "have their order checked: RGB or BGR.",
)
UNUSUAL = Notice("unusual", "The image is unlike most that the model was trained on. Give this result less weight.")
BLURRED = Notice("blurred", "The image shows little fine detail. Check the focus and the lens, and take it again.")
DARK = Notice("underexposed", "The image is dark. Add light or exposure, and take it again.")
BRIGHT = Notice("overexposed", "Much of the image is washed out. Reduce the light or exposure, and take it again.")
HAZY = Notice(
    "hazy", "The image looks hazy or pale, which can hide a cancer. Check the lens, glare and the camera's settings."
)
GRAINY = Notice(
    "grainy", "The image looks noisy or sharpened, which can hide a cancer. Lower the camera's gain and sharpening."
)
FADED = Notice("faded", "The colours look faded, which can hide a cancer. Check the camera's colour settings.")
MASKED = Notice("masked", "The corners are black, unlike this model's training images. Remove any mask or padding.")
ELONGATED = Notice(
    "elongated", "The picture is very long and narrow. Crop it to one lesion: a second can hide a cancer."
)
RAW = Notice(
    "raw",
    "This is a detector's raw image (DICOM FOR PROCESSING), whose tones can change the result. "
    "Unless the model was trained on such images, use the one FOR PRESENTATION.",
)
SEVERAL = Notice(
    "several_lesions",
    "The model looked at separate areas. If they are different lesions, crop to each in turn: one can hide a cancer.",
)

# A grey image is mostly a scan, for which "add exposure and take it again" would mean another dose of X-rays.
_CAUSES_IN_SCANS = {
    FOREIGN: "This is not the kind of image that the model was trained on. Check the file, its window of grey levels, "
    "and any marker, outline or border in it.",
    BLURRED: "The image shows little fine detail. Check that it was not enlarged, smoothed or clipped by its window.",
    DARK: "The image is dark. Check its window of grey levels, and that no marker or stray pixel outshines the rest.",
    BRIGHT: "Much of the image is washed out. Check its window of grey levels.",
}
FOR_SCANS = {notice: Notice(notice.code, message) for notice, message in _CAUSES_IN_SCANS.items()}
