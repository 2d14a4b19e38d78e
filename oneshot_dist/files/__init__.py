"""Storage, and readers of the files that users hold: tables, images, video and tars."""
