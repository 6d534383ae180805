"""Every command with its options, in the order of `cudainfo help`. Parsing, help and completion follow from these."""

from cudainfo.cli.declared import diagnosis, pages, resources, running, screen, upkeep

COMMANDS = {
    **pages.COMMANDS,
    **screen.COMMANDS,
    **diagnosis.COMMANDS,
    **resources.COMMANDS,
    **running.COMMANDS,
    **upkeep.COMMANDS,
}
