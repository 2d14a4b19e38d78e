"""The `verify` command, which measures an embedder's accuracy on verification pairs."""
