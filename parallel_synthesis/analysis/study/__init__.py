"""A study's results: a paper's table, its plots, and a page that links them."""
