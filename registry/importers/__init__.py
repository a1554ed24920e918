"""Turns an API's description into draft capabilities: `preview` it, then `import_operations` that were chosen."""

from registry.importers.candidates import Candidate, Standing
from registry.importers.imports import Preview, import_operations, preview
from registry.importers.sources import Source, read_file

__all__ = ["Candidate", "Preview", "Source", "Standing", "import_operations", "preview", "read_file"]
