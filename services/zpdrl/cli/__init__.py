"""The `zpdrl` command: parsing and printing only. Heavy imports wait until a command needs them."""
