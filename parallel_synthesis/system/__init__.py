"""Files, threads, the terminal and the Hub: what every other package needs of the machine."""
