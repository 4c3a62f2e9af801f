"""Exact answers to requests sent over plain sockets."""
