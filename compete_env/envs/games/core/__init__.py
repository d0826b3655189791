"""What runs a `Game`: its markets, its settings and the checks of its results."""
