"""Windows, local polynomials and interpolation."""
