"""`autopatch`: Liger support for a Hugging Face model, or an audit of the support that it has."""
