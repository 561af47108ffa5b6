"""What a run decides before it acts. Pure: nothing here changes a file or calls a runtime."""
