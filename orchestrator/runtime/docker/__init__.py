"""The runtime on a Docker engine: the only code that sees its JSON and the texts of its errors."""
