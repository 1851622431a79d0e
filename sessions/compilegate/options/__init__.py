"""Every option of a run, declared once, and what follows from them."""
