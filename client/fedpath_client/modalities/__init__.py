"""Kinds of case, each behind the same small interface."""
