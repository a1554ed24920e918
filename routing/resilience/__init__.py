"""When and where an attempt is made."""
