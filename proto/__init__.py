"""The wire between coordinator and nodes."""
