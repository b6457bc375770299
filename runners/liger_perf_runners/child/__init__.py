"""Code that runs inside a child process, beside the kernel. Only this package imports torch."""
