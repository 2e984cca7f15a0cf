"""Where a run is stepped."""
