"""Finds a build of torch, installs one, exports a project's revision, and keeps a snapshot."""
