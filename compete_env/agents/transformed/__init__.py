"""`TransformedAgent`, which gives an agent its own view of the inputs, and its batch."""
