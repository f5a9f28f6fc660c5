"""The long benchmarks. docs/benchmarks.md describes the method."""
