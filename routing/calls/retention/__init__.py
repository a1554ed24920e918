"""Removes calls: by age, or for one end user. A write leaves a tombstone."""
