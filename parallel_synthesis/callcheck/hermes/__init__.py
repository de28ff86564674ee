"""The Hermes evaluations: function calls, and JSON mode."""
