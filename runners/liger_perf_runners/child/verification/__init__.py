"""Verification, in two processes: the contender runs the variant, and the judge everything else."""
