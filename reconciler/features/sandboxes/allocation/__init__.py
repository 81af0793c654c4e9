"""Who holds which pool pod, who waits for one, and what becomes of one that is given back."""
