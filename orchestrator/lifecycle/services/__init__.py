"""The containers of an environment's services: making them, waiting for them and judging them current."""
