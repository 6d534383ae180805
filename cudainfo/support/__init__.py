"""Plumbing that knows nothing of GPUs: phrases, progress, files, trust, finding tools, logging."""
