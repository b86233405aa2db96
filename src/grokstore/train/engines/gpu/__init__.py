"""The `triton` engine. Importing its modules needs Triton, which comes with PyTorch's CUDA builds."""
