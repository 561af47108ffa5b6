"""Where environments run. `interface.py` says what a runtime does, and the rest keeps track of who owns what."""
