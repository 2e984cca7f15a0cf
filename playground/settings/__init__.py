"""Every control, described once: its default, range and help."""
