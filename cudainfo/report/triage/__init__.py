"""Words a triage, as text and as JSON."""
