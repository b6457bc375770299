"""What is known of Liger's repository: its paths, its releases, and what uses each of its names."""
