"""`python -m cudainfo.output.reference` prints docs/pages.md. The command was released under this name."""

from cudainfo.report.reference import manual_page

print(manual_page(), end="")
