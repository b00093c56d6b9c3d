"""Our verdict behind the signatures of the stock checkers."""
