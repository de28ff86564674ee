"""A real browser, behind the guards that `visit` has."""
