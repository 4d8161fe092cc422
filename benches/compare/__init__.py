"""Times Tarsia and its peers on the same jobs, and checks every answer."""
