"""Scoring variants of an agent on cases with known answers. An eval is a batch whose lines are also scored."""
