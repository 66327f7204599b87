"""Latency, accuracy, parity and the papers' experiments, measured on this machine."""
