"""A stopped process to a core, and a core to merged, symbolised stacks. Linux only."""
