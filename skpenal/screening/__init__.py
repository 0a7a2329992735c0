"""Feature screening with instruments."""
