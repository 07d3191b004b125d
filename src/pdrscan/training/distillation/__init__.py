"""Teacher-student training, with all crops and augmentation on one device."""
