"""The sources of candidates. Each loads only when it is asked for."""
