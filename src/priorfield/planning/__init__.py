"""From a user's measurements and options to the decisions that a solve needs."""
