"""Generated DICOM files."""

import io

import numpy as np
import pytest
from PIL import Image

from xcad.drawing import draw_lesion

pydicom = pytest.importorskip("pydicom")
imagecodecs = pytest.importorskip("imagecodecs")
uid = pydicom.uid

COLOUR = draw_lesion(size=(96, 72))[0]
YBR = np.asarray(Image.fromarray(COLOUR).convert("YCbCr"))
GREY = np.rint(np.interp(COLOUR[..., 0], (COLOUR[..., 0].min(), COLOUR[..., 0].max()), (0, 255))).astype(np.uint8)
DEEP_GREY = GREY.astype(np.uint16) * 16


def dicom(values, space="RGB", syntax=uid.ExplicitVRLittleEndian, stream=None, **attributes):
    """A file of `values`, or of a `stream` that encodes them. An attribute set to None is left out."""
    image = pydicom.Dataset()
    image.file_meta = pydicom.FileMetaDataset()
    image.file_meta.FileMetaInformationGroupLength = 0  # pydicom fills it in
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID = uid.VLPhotographicImageStorage
    image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID = "2.25.3"
    image.StudyInstanceUID, image.SeriesInstanceUID = "2.25.1", "2.25.2"
    image.Rows, image.Columns = values.shape[:2]
    image.PhotometricInterpretation, image.SamplesPerPixel = space, 3 if values.ndim == 3 else 1
    image.BitsAllocated = image.BitsStored = 8 * values.itemsize
    image.PixelRepresentation, image.PlanarConfiguration = int(values.dtype.kind == "i"), 0
    if stream is not None and syntax.is_encapsulated:
        stream = pydicom.encaps.encapsulate([bytes(stream)], fragments_per_frame=2)
    image.add_new("PixelData", "OB" if values.itemsize == 1 else "OW", values.tobytes() if stream is None else stream)
    if syntax == uid.RLELossless:
        image.compress(syntax, encoding_plugin="pydicom", generate_instance_uid=False)
    for keyword, value in attributes.items():
        if value is None:
            delattr(image, keyword)
        else:
            vr = pydicom.datadict.dictionary_VR(keyword)[:2]
            image.add(pydicom.DataElement(keyword, vr, value, validation_mode=pydicom.config.IGNORE))
    image.preamble, content = bytes(128), io.BytesIO()
    image.save_as(content)
    return content.getvalue()


def item(**attributes):
    dataset = pydicom.Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def jpeg(values, **options):
    content = io.BytesIO()
    Image.fromarray(values).save(content, "JPEG", quality=98, **options)
    return content.getvalue()


def packed_422(ybr):
    return np.stack([ybr[:, ::2, 0], ybr[:, 1::2, 0], ybr[:, ::2, 1], ybr[:, ::2, 2]], -1).tobytes()
