"""The console's pages that span packages. `urls.py` lists them, and `navigation.py` puts them in the sidebar."""
