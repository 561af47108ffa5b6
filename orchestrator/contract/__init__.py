"""The contract: its model, and the reading of its file. Import the module you need; this one stays empty."""
