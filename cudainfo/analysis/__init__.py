"""What the raw state means, worked out once for every kind of source."""
