"""Models that answer a question about a picture, for the look tool."""
