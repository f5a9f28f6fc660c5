"""Benchmarks. docs/benchmarks.md describes the method."""
