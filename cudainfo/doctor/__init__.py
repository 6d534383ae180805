"""What cudainfo finds around it, and what is unavailable for lack of the rest."""
