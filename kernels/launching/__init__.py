"""What the host does between launches, whatever the shape: collects their results, and rests."""
