"""An embedder's accuracy on verification pairs."""
