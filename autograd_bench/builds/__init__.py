"""Finds a build of torch, and keeps a copy of one."""
