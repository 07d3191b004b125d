"""From screened images to the patients to call."""
