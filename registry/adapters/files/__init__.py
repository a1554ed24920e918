"""Files under one root: on this host, or over SFTP, FTP or S3."""

from registry.adapters.files.adapter import FilesAdapter

ADAPTER = FilesAdapter
