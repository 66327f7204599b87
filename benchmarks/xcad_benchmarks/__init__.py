"""Latency, accuracy and parity, measured on this machine."""
