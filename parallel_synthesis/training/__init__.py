"""Fitting a checkpoint: the mapper and the synthesizer's LoRA, on a frozen model."""
