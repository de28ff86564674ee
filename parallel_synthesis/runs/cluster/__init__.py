"""Several engines, each in a Ray actor."""
