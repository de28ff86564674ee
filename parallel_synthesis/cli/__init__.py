"""Commands. Each turns flags into settings and calls the layers below."""
