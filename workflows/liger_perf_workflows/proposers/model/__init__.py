"""The parts of the model proposer. Only `client` imports the SDK, and only when it is called."""
