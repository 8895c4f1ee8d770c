"""The forms that an eval's report takes. Each is made in pieces, so that no report is ever whole in memory."""
