"""The adapter for verl."""
