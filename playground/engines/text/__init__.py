"""What all text engines share."""
