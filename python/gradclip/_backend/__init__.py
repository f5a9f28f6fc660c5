"""The passes over the gradients: the native kernels' devices, and the portable path."""
