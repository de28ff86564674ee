"""What the readers of Office and OpenDocument files share."""
