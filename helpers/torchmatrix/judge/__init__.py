"""Says what observations mean: it applies known issues, and gives verdicts and exit statuses."""
