"""Running untrusted code, and any other child process, within limits."""
