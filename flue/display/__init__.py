"""Folds over events, for people and for programs."""
