"""`gc`, `doctor` and `drill`: commands about the machine rather than one environment."""
