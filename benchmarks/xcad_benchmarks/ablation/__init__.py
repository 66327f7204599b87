"""The comparisons of Barata 2020, section 5.1, on the cached features of a frozen encoder."""
