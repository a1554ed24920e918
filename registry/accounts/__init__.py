"""What a login needs besides the password: sessions, limits on guesses, two-step codes and SSO identities."""
