"""xcad-serve on loopback: its latency against the library's, and its answers and memory under load."""
