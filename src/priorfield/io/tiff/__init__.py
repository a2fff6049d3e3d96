"""TIFF: plain, ImageJ and OME. Integer files come back as integers, and the rest as float32."""

from priorfield.io.tiff.ome import behind
from priorfield.io.tiff.reading import read
from priorfield.io.tiff.writing import sample_type, writer

__all__ = ["behind", "read", "sample_type", "writer"]
