"""xcad beside its peers, in one run."""
