"""The formula front end."""
