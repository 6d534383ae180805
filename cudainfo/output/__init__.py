"""Only the documented entry point `python -m cudainfo.output.reference`; the formats are in `report`."""
