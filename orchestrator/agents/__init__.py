"""What holds a coding agent to its environment: gated tasks, the MCP server and a class for mini-swe-agent."""
