"""The demo, which runs the whole product on drawn faces."""
