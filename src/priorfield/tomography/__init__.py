"""CT geometries, filtered back-projection, and the preparation of raw scans."""
