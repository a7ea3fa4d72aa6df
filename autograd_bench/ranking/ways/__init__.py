"""The bodies of the strategies: for each want, every way that an expert would try."""
