"""The store of files, which calls take and give by reference."""
