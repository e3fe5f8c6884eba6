"""What an array is, whoever made it: types, layouts and the exchange protocols."""
