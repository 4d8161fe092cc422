"""What happens to time and memory as tables grow long, wide, old or far away."""
