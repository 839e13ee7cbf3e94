"""Errors, files, text, progress and signals: nothing about images or models."""
