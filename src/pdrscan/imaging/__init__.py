"""Image decoding, field-of-view detection, cropping and illumination normalization."""
