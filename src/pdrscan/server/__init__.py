"""The review workbench and the HTTP API."""
