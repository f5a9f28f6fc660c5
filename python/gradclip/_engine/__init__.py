"""What the C++ engine needs of torch: tensors, devices, and Partial sums."""
