"""DICOM: slices, series and multi-frame files in; a derived series out."""

from priorfield.io.dicom.reading import read, read_series
from priorfield.io.dicom.writing import names, sample_type, series_writer, writer

__all__ = ["names", "read", "read_series", "sample_type", "series_writer", "writer"]
