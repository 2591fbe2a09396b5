"""What any program needs: errors, flags, limits, locks and the random stream."""
