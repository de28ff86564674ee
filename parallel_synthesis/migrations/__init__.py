"""Turns stored data of formats 1 and 2, and the paper's, into format 3 as it is read. Nothing else knows of them."""

from parallel_synthesis.migrations.prompts import current_card, current_template, current_training
from parallel_synthesis.migrations.rows import current_event, current_row
from parallel_synthesis.migrations.run_args import current_args

__all__ = ["current_args", "current_card", "current_event", "current_row", "current_template", "current_training"]
