"""The adapter for Accelerate."""
