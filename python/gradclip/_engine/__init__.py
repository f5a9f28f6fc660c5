"""What the engine in src/engine/ needs of torch: tensors, devices, and Partial sums."""
