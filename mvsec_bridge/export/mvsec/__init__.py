"""The layout of MVSEC's HDF5 release."""
