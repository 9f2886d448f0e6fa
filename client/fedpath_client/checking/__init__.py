"""Finding every problem at a site before a run, and showing how one file is understood."""
