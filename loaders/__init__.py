"""Turns bytes and text into something that can run: ELF programs, libraries, objects, assembly and listings."""
