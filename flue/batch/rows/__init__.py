"""A batch's input as rows, whichever format it is in."""
