"""What warps and lanes wait for, and who keeps them waiting."""
