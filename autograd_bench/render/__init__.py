"""Tables and exports. Nothing here computes a statistic."""
