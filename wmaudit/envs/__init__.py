"""Environments: the contract, its checker, the registry and the built-ins."""
