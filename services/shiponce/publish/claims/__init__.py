"""The lock: who wins an app's claim, and how claims are kept, resumed and handed over."""
