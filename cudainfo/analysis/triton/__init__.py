"""What is known of a Triton kernel's arguments, from the record, its source and Triton's cache."""
