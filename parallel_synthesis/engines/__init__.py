"""Language models behind one async protocol."""
