"""The describe and query tools, with which a model writes its own SQL over chosen tables and columns.

A query is parsed (`parsing`), its names are resolved against the open columns (`names`), and new SQL is written from
the tree (`writing`). Only that is sent. Each table in it is a subquery of its open columns, so the database itself
cannot resolve any other, even where it reads the SQL differently from sqlglot.
"""
