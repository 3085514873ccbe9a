"""Starts a command, follows the tree that grows from it, and stops that tree."""
