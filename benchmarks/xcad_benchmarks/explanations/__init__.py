"""Whether the maps lie on the lesion, and on what the diagnosis depends on."""
