"""Makes a gallery from the names that an archive's photos already hold."""
