"""Moves some warps while others are held."""
