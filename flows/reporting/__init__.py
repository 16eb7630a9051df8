"""What Prefect is told of campaigns, and what it tells the user."""
