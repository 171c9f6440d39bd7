"""What each collective means: its buffers, its bus factor and its right answer."""
