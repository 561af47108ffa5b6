"""`drill`: proves on a project's own contract that two environments, and their neighbours, leave each other alone."""
