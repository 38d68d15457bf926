"""The kernel of the taps strategy."""
