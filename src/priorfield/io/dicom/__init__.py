"""DICOM: slices, series and multi-frame files in; a derived series out."""

from priorfield.io.dicom.reading import read, read_series
from priorfield.io.dicom.writing import write, write_series

__all__ = ["read", "read_series", "write", "write_series"]
