"""The ways to run a bundle's graphs. None of them knows of taxonomies or words."""
