"""GPU time, host time and peak memory."""
