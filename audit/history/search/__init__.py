"""Finding history entries. The page, the API and the export all go through `results`."""
