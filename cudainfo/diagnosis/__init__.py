"""Summary, triage and doctor. They return typed results and print nothing."""
