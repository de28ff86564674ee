"""How each model family writes reasoning and calls. A family's tags are known to its own file alone.

To read another family, add a file with a `FAMILY`, and add that to the list in `reader.py`.
"""
