"""From the characters that a PDF page places one by one to its lines and tables."""
