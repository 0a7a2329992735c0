"""What the estimators share: input checks, folds, criteria and path tuning."""
