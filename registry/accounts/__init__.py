"""What a login needs besides the password: sessions, counts of guesses, two-step codes and SSO identities."""
