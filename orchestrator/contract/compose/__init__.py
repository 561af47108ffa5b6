"""Turns a Compose project into the contract's services."""
