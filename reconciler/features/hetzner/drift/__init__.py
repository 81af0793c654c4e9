"""What a class resolves to, and whether a node still matches its class and pool."""
