"""The GEMM driver under every convolution and matrix product."""
