"""From texts or images to features. Only this package needs torch."""
