"""The saved-model file, which docs/file-format.md describes: its container, its schema, and its migration."""
