"""A team behind an OpenAI-compatible endpoint."""
