"""What the security cases share."""
