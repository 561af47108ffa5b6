PREFIX = "On"
