"""Count families, their designs, and the one solver that fits them."""
