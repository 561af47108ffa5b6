"""`ui`: a live page of every environment and task on this machine. It holds no state that another command needs."""
