"""Follows a Lasso path one alpha at a time, keeping the inverse Hessian of the model up to date."""
