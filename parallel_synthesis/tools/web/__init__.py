"""The web services behind search and visit, and the guards around them."""
