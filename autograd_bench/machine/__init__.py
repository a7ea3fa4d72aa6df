"""This machine's cores, memory, load and allocator."""
