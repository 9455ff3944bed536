"""What any transport needs to serve: the loaded version, reloading, budgets, keys, metrics and scheduling."""
