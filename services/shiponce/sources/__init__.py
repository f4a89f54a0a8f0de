"""Uploaded archives: where they are kept, and how they are unpacked."""
