"""What the measures share: timing a campaign, and reporting a figure."""
