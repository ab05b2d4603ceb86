"""What the test of the two promises needs: each release, and a user who tries all of it."""
