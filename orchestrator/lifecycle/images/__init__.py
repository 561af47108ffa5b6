"""The images that services run: built, installed and cached."""
