"""Pages, figures and overlays."""
