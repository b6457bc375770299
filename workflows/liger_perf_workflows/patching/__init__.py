"""From the source of a Hugging Face model to versions of its parts that call Liger's ops."""
