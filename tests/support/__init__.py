"""What the tests of several folders share. What the scripts use too is in scripts/lib."""
