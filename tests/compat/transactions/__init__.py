"""Transactions, and the frameworks that are built on them."""
