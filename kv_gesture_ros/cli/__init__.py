"""The `kv-gesture` command."""
