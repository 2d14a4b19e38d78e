"""The `discover` command, which groups the unnamed faces of an archive by person."""
