"""Plan: reads who holds what off torch's objects, for src/plan/, and keeps the result."""
