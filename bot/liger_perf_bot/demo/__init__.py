"""`liger-perf-bot demo`: a whole job against the stand-in for GitHub, shown in the terminal."""
