"""The verbs of an environment's life. Start reading at `up`."""
