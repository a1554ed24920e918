"""Access to the database below the ORM: statements, group commit, and the keys that protect what is stored."""
