"""Data sets, networks, losses and recipes."""
