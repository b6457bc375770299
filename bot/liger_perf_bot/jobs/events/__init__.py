"""What a webhook's delivery sets off."""
