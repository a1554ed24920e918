"""The guided form: from an address or a curl command to a tested tool."""
