"""Tools that are served over the Model Context Protocol."""
