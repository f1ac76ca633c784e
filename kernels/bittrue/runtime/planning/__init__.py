"""From a graph to a plan: shapes, kernels and stages."""
