"""Every feature, through every interface that has it."""
