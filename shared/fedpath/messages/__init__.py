"""Everything that passes between a site and the coordinator."""
