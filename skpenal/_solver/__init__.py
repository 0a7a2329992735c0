"""The path solver. It knows arrays and losses, not estimators or frames."""
