"""The whole product on drawn faces."""
