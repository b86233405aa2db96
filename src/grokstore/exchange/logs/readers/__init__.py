"""A reader for each format, from bytes to sheets. None of them unpickles anything."""
