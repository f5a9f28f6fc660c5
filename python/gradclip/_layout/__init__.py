"""Shardings, which say who holds each gradient, and the plans that are built from them."""
