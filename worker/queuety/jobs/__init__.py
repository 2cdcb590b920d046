"""Jobs as users define and dispatch them."""
