"""Triton kernels for CUDA. Importing one needs Triton, which comes with torch there."""
