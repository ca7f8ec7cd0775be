"""What runs kernels. Each backend implements the contract of `gepass.engines`."""
