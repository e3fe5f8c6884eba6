"""Plans, and the one-call functions that are built on them."""
