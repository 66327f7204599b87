"""The runtime's commands, and what every command shares."""
