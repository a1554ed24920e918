"""One reader for each kind of description. Each returns a `Description` and changes nothing."""
