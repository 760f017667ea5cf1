"""What a refresh stores with its commit: frozen, versioned values that do no I/O."""
