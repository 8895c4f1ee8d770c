"""The wire protocols: how each vendor's requests are written, and how its streams are read."""
