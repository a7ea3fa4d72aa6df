"""Runs the strategies of `rank`, and the finite differences that check them."""
