"""Find: from what the caller passed to parameters, their names and their gradients."""
