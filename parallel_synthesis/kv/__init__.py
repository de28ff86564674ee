"""The mathematics of parallel KV synthesis, shared by every engine. `layout` needs no torch."""
