"""The methods: how a question goes through workers and a synthesizer."""
