"""Real apps, which others wrote. They are fetched for each run, and only their database setting is changed."""
