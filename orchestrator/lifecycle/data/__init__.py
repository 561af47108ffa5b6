"""Where an environment's data lives, and how it is made, kept and replaced."""
