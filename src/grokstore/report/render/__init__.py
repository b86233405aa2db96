"""A finished table as text. It knows no store and no statistics."""
