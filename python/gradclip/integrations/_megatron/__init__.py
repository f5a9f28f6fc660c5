"""The adapter for Megatron-Core."""
