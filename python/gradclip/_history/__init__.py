"""The step log: writing it, reading it back, and summing it up."""
